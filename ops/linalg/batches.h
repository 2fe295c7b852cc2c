// How a batch of matrix products is divided among threads.
#pragma once

#include <cstdint>

#include "sluice/thread_pool.h"

namespace sluice::internal {

// Whether each thread had better take whole products, than a part of every one: they then need no joining in between,
// and with more than a few each, an uneven share matters little.
inline bool DividesByProduct(int64_t count, const ThreadPool& pool) {
  constexpr int64_t kEnoughEach = 4;
  return count % pool.size() == 0 || count > kEnoughEach * pool.size();
}

// Roughly, for ThreadPool::ParallelFor.
inline int64_t ProductCycles(int64_t rows, int64_t depth, int64_t cols) {
  constexpr int64_t kSetUp = 200, kMultiplyAddsPerCycle = 16;
  return kSetUp + rows * depth * cols / kMultiplyAddsPerCycle;
}

}  // namespace sluice::internal
