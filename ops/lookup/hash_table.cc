#include "ops/lookup/hash_table.h"

#include "core/copy.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

std::string_view BytesOf(const Tensor& tensor, int64_t i) {
  return tensor.dtype() == DType::kString ? tensor.values<String>()[i].view()
                                          : std::string_view(At(tensor, i), SizeOf(tensor.dtype()));
}

}  // namespace

std::string HashTable::Describe() const { return StrCat("table '", name_, "'"); }

void HashTable::CheckTypes(DType key_type, DType value_type) const {
  if (key_type == key_type_ && value_type == value_type_) return;
  throw InvalidArgument(Describe(), " maps ", key_type_, " to ", value_type_, ", not ", key_type, " to ", value_type);
}

void HashTable::Initialize(const Tensor& keys, const Tensor& values) {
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

void HashTable::Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const {
  CheckTypes(keys.dtype(), values.dtype());
  if (!is_initialized())
    throw FailedPrecondition(Describe(), " is not initialized: run the graph's table initializer first");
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
