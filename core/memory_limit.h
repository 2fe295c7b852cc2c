// A run's memory limit, for what its arenas don't hold: the bytes of strings, and the working space of kernels.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice::internal {

// Applies to this thread while it lives. 0 means no limit.
class MemoryLimit {
 public:
  explicit MemoryLimit(size_t bytes);
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit();

  static bool Applies();
  // For a kernel to call before it takes space that may be far larger than its inputs and outputs.
  // Throws kResourceExhausted if `count` items of `size` bytes are over the limit, or more than any machine has.
  static void Check(int64_t count, size_t size);
  // Counts the bytes of a string. Take throws kResourceExhausted, and counts nothing, past the limit.
  static void Take(size_t bytes);
  static void Return(size_t bytes) noexcept;

 private:
  const size_t limit_;
  size_t held_ = 0;
  MemoryLimit* outer_ = nullptr;
};

// For a TensorArray, a tensor list or a stack, whose small elements are in no arena. Throws kResourceExhausted.
void CheckListLength(int64_t length);

}  // namespace sluice::internal
