#pragma once

#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "ops/lookup/table.h"

namespace sluice::internal {

class MutableTable final : public LookupTable {
 public:
  // TensorFlow's dense table marks free buckets with two reserved keys, and its checkpoints hold all the buckets.
  struct Buckets {
    Tensor empty_key, deleted_key;
    int64_t count;
    float max_load;
  };

  // Throws kInvalidArgument.
  MutableTable(Schema schema, std::optional<Buckets> buckets);

  int64_t size() const override;
  void Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const override;
  std::pair<Tensor, Tensor> Export() const override;
  void Import(const Tensor& keys, const Tensor& values) override;
  void Insert(const Tensor& keys, const Tensor& values);
  void Remove(const Tensor& keys);

 private:
  struct Entry {
    Tensor key, value;
  };

  int64_t CountOf(const Tensor& keys) const { return keys.size() / schema().key_shape.size(); }
  std::string KeyAt(const Tensor& keys, int64_t i) const;
  bool IsReserved(const std::string& key) const { return buckets_ && (key == empty_key_ || key == deleted_key_); }
  std::string UsableKeyAt(const Tensor& keys, int64_t i) const;
  void Put(std::string key, const Tensor& keys, const Tensor& values, int64_t i);
  std::pair<Tensor, Tensor> ExportBuckets() const;

  const std::optional<Buckets> buckets_;
  std::string empty_key_, deleted_key_;
  mutable std::shared_mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace sluice::internal
