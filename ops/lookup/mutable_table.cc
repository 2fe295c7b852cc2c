#include "ops/lookup/mutable_table.h"

#include <bit>
#include <mutex>

#include "core/copy.h"
#include "ops/strings/hashes.h"

namespace sluice::internal {
namespace {

// TensorFlow looks for a key in a restored table starting from this bucket, so it has to be its hash.
uint64_t BucketHash(const Tensor& key) {
  uint64_t total = 0;
  for (int64_t i = 0; i < key.size(); ++i) {
    const uint64_t hash = key.dtype() == DType::kString ? MurmurHash(BytesOf(key, i)) : key.View(i, {}).ToInt();
    total = key.size() == 1 ? hash : total ^ (hash + 0x9e3779b97f4a7800 + (total << 10) + (total >> 4));
  }
  return total;
}

}  // namespace

MutableTable::MutableTable(Schema schema, std::optional<Buckets> buckets)
    : LookupTable(std::move(schema)), buckets_(std::move(buckets)) {
  if (!buckets_) return;
  const auto& [empty, deleted, count, max_load] = *buckets_;
  if (empty.shape() != deleted.shape() || empty.rank() > 1 || empty.size() == 0 || Identical(empty, deleted)) {
    throw InvalidArgument("the empty key and the deleted key must be scalars, or vectors of one length, that differ");
  }
  if (count < 4 || !std::has_single_bit(static_cast<uint64_t>(count))) {
    throw InvalidArgument("the number of buckets must be a power of two from 4, but is ", count);
  }
  if (!(max_load > 0 && max_load < 1))
    throw InvalidArgument("the load factor must be between 0 and 1, but is ", max_load);
  empty_key_ = KeyAt(empty, 0);
  deleted_key_ = KeyAt(deleted, 0);
}

std::string MutableTable::KeyAt(const Tensor& keys, int64_t i) const {
  const int64_t width = schema().key_shape.size();
  if (width == 1) return std::string(BytesOf(keys, i));
  std::string key;
  for (int64_t at = i * width; at < (i + 1) * width; ++at)
    key += StrCat(BytesOf(keys, at).size(), ':', BytesOf(keys, at));
  return key;
}

std::string MutableTable::UsableKeyAt(const Tensor& keys, int64_t i) const {
  std::string key = KeyAt(keys, i);
  if (IsReserved(key)) throw InvalidArgument("key ", i, " is the empty key or the deleted key of ", Describe());
  return key;
}

void MutableTable::Put(std::string key, const Tensor& keys, const Tensor& values, int64_t i) {
  const auto part = [i](const Tensor& all, const Shape& shape) { return all.View(i * shape.size(), shape).Clone(); };
  entries_[std::move(key)] = {part(keys, schema().key_shape), part(values, schema().value_shape)};
}

int64_t MutableTable::size() const {
  const std::shared_lock lock(mutex_);
  return std::ssize(entries_);
}

void MutableTable::Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const {
  const int64_t width = schema().value_shape.size();
  const std::shared_lock lock(mutex_);
  for (int64_t i = 0; i < CountOf(keys); ++i) {
    if (const auto found = entries_.find(UsableKeyAt(keys, i)); found != entries_.end()) {
      CopyElements(found->second.value, 0, values, i * width, width);
    } else {
      CopyElements(fallback, fallback.size() == width ? 0 : i * width, values, i * width, width);
    }
  }
}

void MutableTable::Insert(const Tensor& keys, const Tensor& values) {
  CheckTypes(keys.dtype(), values.dtype());
  if (values.shape() != ShapeOfValues(keys)) {
    throw InvalidArgument("the values must have shape ", ShapeOfValues(keys), ", but have ", values.shape());
  }
  const std::unique_lock lock(mutex_);
  for (int64_t i = 0; i < CountOf(keys); ++i) Put(UsableKeyAt(keys, i), keys, values, i);
}

void MutableTable::Remove(const Tensor& keys) {
  CheckTypes(keys.dtype(), schema().value_type);
  ShapeOfValues(keys);
  const std::unique_lock lock(mutex_);
  for (int64_t i = 0; i < CountOf(keys); ++i) entries_.erase(UsableKeyAt(keys, i));
}

void MutableTable::Import(const Tensor& keys, const Tensor& values) {
  CheckTypes(keys.dtype(), values.dtype());
  if (!(Dim(CountOf(keys)) * schema().value_shape.size()).Is(values.size())) {
    throw InvalidArgument("values of shape ", values.shape(), " don't go with keys of shape ", keys.shape());
  }
  const std::unique_lock lock(mutex_);
  entries_.clear();
  for (int64_t i = 0; i < CountOf(keys); ++i) {
    if (std::string key = KeyAt(keys, i); !IsReserved(key)) Put(std::move(key), keys, values, i);
  }
}

std::pair<Tensor, Tensor> MutableTable::Export() const {
  const std::shared_lock lock(mutex_);
  if (buckets_) return ExportBuckets();
  Tensor keys(schema().key_type, {std::ssize(entries_)});
  Tensor values(schema().value_type, ShapeOfValues(keys));
  int64_t i = 0;
  for (const auto& [bytes, entry] : entries_) {
    CopyElements(entry.key, 0, keys, i, 1);
    CopyElements(entry.value, 0, values, i++ * entry.value.size(), entry.value.size());
  }
  return {keys, values};
}

// Open addressing, where the step grows by one with each probe.
std::pair<Tensor, Tensor> MutableTable::ExportBuckets() const {
  int64_t count = buckets_->count;
  while (static_cast<double>(entries_.size()) > static_cast<double>(count) * buckets_->max_load)
    count = (Dim(count) * 2).value();
  const int64_t key_width = schema().key_shape.size(), value_width = schema().value_shape.size();
  Tensor keys(schema().key_type, {count, key_width}), values = Tensor::Zeros(schema().value_type, {count, value_width});
  for (int64_t i = 0; i < count; ++i) CopyElements(buckets_->empty_key, 0, keys, i * key_width, key_width);
  std::vector<bool> taken(count);
  for (const auto& [bytes, entry] : entries_) {
    auto bucket = static_cast<int64_t>(BucketHash(entry.key) % count);
    for (int64_t probes = 1; taken[bucket]; ++probes) bucket = (bucket + probes) % count;
    taken[bucket] = true;
    CopyElements(entry.key, 0, keys, bucket * key_width, key_width);
    CopyElements(entry.value, 0, values, bucket * value_width, value_width);
  }
  return {keys, values};
}

}  // namespace sluice::internal
