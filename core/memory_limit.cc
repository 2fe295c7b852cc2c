#include "core/memory_limit.h"

#include <algorithm>
#include <utility>

#include "core/limits.h"
#include "sluice/tensor.h"

namespace sluice::internal {
namespace {

thread_local MemoryLimit* current = nullptr;

}  // namespace

MemoryLimit::MemoryLimit(size_t bytes) : limit_(bytes) {
  if (limit_) outer_ = std::exchange(current, this);
}

MemoryLimit::~MemoryLimit() {
  if (limit_) current = outer_;
}

bool MemoryLimit::Applies() { return current != nullptr; }

void MemoryLimit::Check(int64_t count, size_t size) {
  const double bytes = static_cast<double>(count) * static_cast<double>(size);
  if (bytes > kMaxTensorElements) throw ResourceExhausted("no memory for ", count, " items of ", size, " bytes");
  if (!current || bytes <= static_cast<double>(current->limit_)) return;
  throw ResourceExhausted(count * size, " bytes of working space would take the run past its memory limit of ",
                          current->limit_, " bytes");
}

void MemoryLimit::Take(size_t bytes) {
  if (!current) return;
  if (bytes > current->limit_ - current->held_) {
    throw ResourceExhausted("a string of ", bytes, " bytes would take the run past its memory limit of ",
                            current->limit_, " bytes; its strings hold ", current->held_);
  }
  current->held_ += bytes;
}

void MemoryLimit::Return(size_t bytes) noexcept {
  if (current) current->held_ -= std::min(bytes, current->held_);
}

void CheckListLength(int64_t length) {
  if (length > kMaxListElements)
    throw ResourceExhausted(length, " tensors in a list are over the limit of ", kMaxListElements);
  MemoryLimit::Check(length, sizeof(Tensor));
}

}  // namespace sluice::internal
