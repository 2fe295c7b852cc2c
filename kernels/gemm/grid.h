// How the result of a product is divided among threads.
#pragma once

#include <cstdint>

#include "kernels/gemm/matrix_view.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Fetching a float from beyond the core's own cache takes about as long as this many multiply-adds.
inline constexpr int64_t kFetch = 8;
// In multiply-adds: some microseconds, which is what a hand-off costs.
inline constexpr double kLeastShare = 200e3;

// How many threads are worth waking for so many multiply-adds.
int UsefulThreads(double multiply_adds, int threads);

// Each thread has a share of its own, which keeps it on the same data from kernel to kernel. Cores that are shared run
// at different speeds, though, so a long job leaves the last quarter of each share to whichever threads finish first.
// The pieces depend on the sizes alone, and so do the results.
class Grid {
 public:
  // Cuts between units, which are `unit_rows` rows each, and between panels of columns.
  Grid(int64_t units, int64_t unit_rows, int64_t depth, int64_t cols, int threads);
  // Cuts between units alone, into shares of at least `least_units`.
  static Grid OfRows(int64_t units, int64_t least_units, int threads);

  int tasks() const { return static_cast<int>(row_parts_ * col_parts_ * (tail_ == Tail::kNone ? 1 : 3)); }

  struct Block {
    Range units, cols;
  };
  Block block(int task) const;

  void Run(ThreadPool& pool, FunctionRef<void(Range units, Range cols)> compute) const;

 private:
  enum class Tail : uint8_t { kNone, kRows, kCols };

  Grid() = default;

  int64_t units_ = 0, cols_ = 1, row_parts_ = 1, col_parts_ = 1;
  Tail tail_ = Tail::kNone;
};

}  // namespace sluice::internal
