#pragma once

#include "sluice/kernel.h"

namespace sluice::internal {

// A map from keys to values, each a tensor of a fixed shape. Any thread may use it. The arguments of its methods are
// batches, whose last axes are those of one key or value.
class LookupTable : public Resource {
 public:
  struct Schema {
    std::string name;
    DType key_type, value_type;
    Shape key_shape, value_shape;
  };

  explicit LookupTable(Schema schema) : schema_(std::move(schema)) {}

  std::string Describe() const override { return StrCat("table '", schema_.name, "'"); }
  const Schema& schema() const { return schema_; }
  // These throw kInvalidArgument unless the types, or the keys, are such as it has.
  void CheckTypes(DType key_type, DType value_type) const;
  Shape ShapeOfValues(const Tensor& keys) const;

  virtual int64_t size() const = 0;
  // `fallback` is one value, or one for each key.
  virtual void Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const = 0;
  // The keys and the values, in the form that a checkpoint has them.
  virtual std::pair<Tensor, Tensor> Export() const = 0;
  virtual void Import(const Tensor& keys, const Tensor& values) = 0;

 private:
  const Schema schema_;
};

// The bytes of element `i`.
std::string_view BytesOf(const Tensor& tensor, int64_t i);

}  // namespace sluice::internal
