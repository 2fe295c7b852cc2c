#pragma once

#include <vector>

#include "gpu/runtime/check.h"

namespace sluice::internal::gpu {

using PinnedMemory = Owned<void*, cudaFreeHost>;
// Page-locked host memory, which kernels can reach too.
PinnedMemory Pin(size_t bytes);

// The pinned memory through which one stream's copies pass, since only from that is a copy asynchronous. It is handed
// out in order and taken back all at once, so a step that repeats gets the same addresses. The stream locks it.
class Staging {
 public:
  // A larger copy is left to the driver, which has buffers of its own.
  static constexpr size_t kLargestCopy = 16 << 20;

  struct Arrival {
    const char* staged;
    void* to;
    size_t bytes;
  };

  // Null if there is no room. There is after the next Reset.
  char* Take(size_t bytes);
  // Has the next Reset deliver it, and set its `staged` to null.
  void Expect(Arrival& arrival) { arrivals_.push_back(&arrival); }
  void Cancel(Arrival& arrival) { std::erase(arrivals_, &arrival); }

  // For when the stream is idle. Returns whether the memory has moved, which it does to suit recent use.
  bool Reset(bool ends_run = false);

 private:
  PinnedMemory memory_;
  size_t capacity_ = 0, used_ = 0;
  size_t most_wanted_ = 0;  // Since `runs_` was 0.
  int runs_ = 0;
  std::vector<Arrival*> arrivals_;
};

}  // namespace sluice::internal::gpu
