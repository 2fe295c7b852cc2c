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

}  // namespace sluice::internal
