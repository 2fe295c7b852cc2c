#include "ops/lookup/hash_table.h"

#include "core/copy.h"

namespace sluice::internal {

void HashTable::Import(const Tensor& keys, const Tensor& values) {
  CheckTypes(keys.dtype(), values.dtype());
  if (keys.shape() != values.shape())
    throw InvalidArgument("the keys have shape ", keys.shape(), ", but the values ", values.shape());
  const std::lock_guard guard(initializing_);
  if (is_initialized()) {
    if (Identical(keys, keys_) && Identical(values, values_)) return;
    throw FailedPrecondition(Describe(), " is already initialized, with other entries");
  }
  keys_ = keys.Clone();
  values_ = values.Clone();
  Positions positions(keys_.size());
  for (int64_t i = 0; i < keys_.size(); ++i) {
    const int64_t first = positions.emplace(BytesOf(keys_, i), i).first->second;
    if (BytesOf(values_, first) == BytesOf(values_, i)) continue;
    throw FailedPrecondition(Describe(), " was given two values for the key ", FormatValues(keys_.View(i, {})));
  }
  positions_ = std::move(positions);
  initialized_.store(true, std::memory_order_release);
}

void HashTable::CheckInitialized() const {
  if (is_initialized()) return;
  throw FailedPrecondition(Describe(), " is not initialized: run the graph's table initializer first");
}

std::pair<Tensor, Tensor> HashTable::Export() const {
  CheckInitialized();
  Tensor keys(keys_.dtype(), {size()}), values(values_.dtype(), {size()});
  for (int64_t i = 0, next = 0; i < keys_.size(); ++i) {
    if (positions_.at(BytesOf(keys_, i)) != i) continue;
    CopyElements(keys_, i, keys, next, 1);
    CopyElements(values_, i, values, next++, 1);
  }
  return {keys, values};
}

void HashTable::Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const {
  CheckInitialized();
  for (int64_t i = 0; i < keys.size(); ++i) {
    const auto found = positions_.find(BytesOf(keys, i));
    if (found != positions_.end()) {
      CopyElements(values_, found->second, values, i, 1);
    } else {
      CopyElements(fallback, fallback.rank() == 0 ? 0 : i, values, i, 1);
    }
  }
}

}  // namespace sluice::internal
