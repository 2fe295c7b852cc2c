#include "gpu/runtime/staging.h"

#include <algorithm>
#include <bit>

namespace sluice::internal::gpu {
namespace {

constexpr size_t kSmallest = 256;

// With this many pieces of one size in flight, the host waits for the oldest and pins no more memory.
size_t MostSpares(size_t capacity) { return std::min<size_t>(256, (64 << 20) / capacity); }

}  // namespace

PinnedPool::Piece PinnedPool::Take(size_t bytes) {
  const size_t capacity = std::bit_ceil(std::max(bytes, kSmallest));
  Piece piece;
  {
    const std::lock_guard guard(mutex_);
    std::deque<Piece>& spares = spares_[std::countr_zero(capacity)];
    if (spares.size() >= MostSpares(capacity) ||
        (!spares.empty() && cudaEventQuery(spares.front().idle.get()) == cudaSuccess)) {
      piece = std::move(spares.front());
      spares.pop_front();
    } else {
      cudaGetLastError();  // "Not ready" is no failure of the next launch.
    }
  }
  if (piece.memory) {
    Check(cudaEventSynchronize(piece.idle.get()), "finish a copy");
    return piece;
  }
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, capacity, cudaHostAllocMapped), "pin host memory for a copy");
  piece.memory.reset(memory);
  piece.capacity = capacity;
  piece.idle = NewEvent();
  return piece;
}

void PinnedPool::GiveBack(Piece piece) noexcept {
  const std::lock_guard guard(mutex_);
  spares_[std::countr_zero(piece.capacity)].push_back(std::move(piece));
}

}  // namespace sluice::internal::gpu
