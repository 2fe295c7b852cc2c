#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sluice/kernel.h"

namespace sluice::internal {

// A list of tensors that belongs to one run, and so to one thread.
class TensorArrayState final : public Resource {
 public:
  struct Options {
    DType dtype = DType::kInvalid;
    PartialShape element_shape;
    bool dynamic_size = false, clear_after_read = true, identical_shapes = false;
    bool adds_writes = false;  // A gradient's array sums what is written to one index.
  };

  TensorArrayState(std::string name, Options options, int64_t size);
  std::string Describe() const override;

  int64_t size() const;
  // How many elements a Concat or a Pack reads. For a gradient, that is as many as the forward Split or Unpack wrote.
  int64_t joined_size() const { return options_.adds_writes && split_size_ >= 0 ? split_size_ : size(); }
  void set_split_size(int64_t size) { split_size_ = size; }
  bool grows() const { return options_.dynamic_size; }
  const PartialShape& element_shape() const { return options_.element_shape; }
  // Throws unless the elements have this type, and could have this shape, which they then must.
  void Expect(DType dtype, const PartialShape& shape = PartialShape::Unknown());

  // An element that was never written reads as zeros, if its shape is known.
  Tensor Read(KernelContext& k, int64_t index);
  void Write(KernelContext& k, int64_t index, Tensor value);
  void Close();

  // The array for one pass's gradients. Its elements have the shapes of this one's, after `prefix`.
  Handle GradientFor(const std::string& pass, const PartialShape& prefix);

 private:
  struct Element {
    Tensor value;
    bool written = false, read = false;
  };

  using Shapes = std::vector<std::optional<Shape>>;

  // What is known of the shape at `index`, though it may not have been written.
  PartialShape ShapeAt(int64_t index) const;
  void CheckOpen() const;
  void Resize(int64_t size);

  const std::string name_;
  Options options_;
  std::vector<Element> elements_;
  // These outlive the values, and the array too, for its gradients' sake.
  std::shared_ptr<Shapes> shapes_ = std::make_shared<Shapes>();
  std::shared_ptr<const Shapes> forward_shapes_;
  PartialShape prefix_;
  std::map<std::string, Handle> gradients_;
  int64_t split_size_ = -1;
  bool closed_ = false;
};

}  // namespace sluice::internal
