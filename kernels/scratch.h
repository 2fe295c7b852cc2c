// Working memory for a cache-sized piece of a kernel.
#pragma once

#include <cstdint>

namespace sluice::internal {

// Uninitialised floats on a cache-line boundary. Each thread keeps a small stack of them, so a task finds the memory
// that the last one left in its cache, and takes no lock. Use it as a local variable only. Memory that grows with the
// tensors belongs in a Tensor, where the session accounts for it.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* data() const { return data_; }

 private:
  float* data_ = nullptr;
};

// The same, of any element that is a whole number of floats.
template <typename T>
class ScratchOf {
 public:
  explicit ScratchOf(int64_t count) : floats_(count * static_cast<int64_t>(sizeof(T) / sizeof(float))) {}

  T* data() const { return reinterpret_cast<T*>(floats_.data()); }

 private:
  Scratch floats_;
};

}  // namespace sluice::internal
