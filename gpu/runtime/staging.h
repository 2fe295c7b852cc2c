#pragma once

#include <array>
#include <deque>
#include <mutex>

#include "gpu/runtime/check.h"

namespace sluice::internal::gpu {

// Page-locked host memory for one stream. Only from this is a copy truly asynchronous. Kernels can reach it too.
// Any thread may call it, with the stream's card current.
class PinnedPool {
 public:
  // Larger copies go in pieces.
  static constexpr size_t kLargest = 4 << 20;

  struct Piece {
    Owned<void*, cudaFreeHost> memory;
    size_t capacity = 0;
    Event idle;  // Passes once the stream has finished with the memory.
  };

  Piece Take(size_t bytes);
  // The piece is used again only after its event has passed.
  void GiveBack(Piece piece) noexcept;

 private:
  std::mutex mutex_;
  std::array<std::deque<Piece>, 32> spares_;  // By the logarithm of their capacity, oldest first.
};

}  // namespace sluice::internal::gpu
