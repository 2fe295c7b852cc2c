// The rows of a tensor that some indices name.
#pragma once

#include "gpu/launch/launch.h"

namespace sluice::internal::gpu {

// For each index, its row below `limit`, as int64. A bad index is noted, and gives `limit`.
// With `drops_negative`, so does a negative one, but with no note.
Tensor RowsOfIndices(KernelContext& k, const Tensor& indices, int64_t limit, bool drops_negative = false);
// The same for coordinates along the last axis of `indices`. The limit is the product of the sizes that they index.
Tensor RowsOfCoordinates(KernelContext& k, const Tensor& indices, const Shape& shape);

// Rows in order, each with the place that it came from.
struct SortedRows {
  SortedRows(KernelContext& k, const Tensor& unsorted, int64_t limit);

  Tensor rows, places;
  int64_t limit;
};

// Calls `f(to, from)` for each element of each row: its offsets in the target, and in the updates, whose rows are in
// the order of the indices. One thread takes all the updates of an element, in that order. So a row that is named twice
// needs no atomic operations, and gets just the result that it does on a CPU, in every run.
template <typename F>
void ForEachUpdate(Gpu& gpu, const SortedRows& sorted, int64_t width, F f) {
  const int64_t *rows = In<int64_t>(sorted.rows), *places = In<int64_t>(sorted.places);
  const int64_t count = sorted.rows.size(), limit = sorted.limit;
  ForEach(
      gpu, count * width, SLUICE_KERNEL(int64_t i) {
        const int64_t first = i / width, column = i % width, row = rows[first];
        if (row == limit || (first > 0 && rows[first - 1] == row)) return;
        for (int64_t at = first; at < count && rows[at] == row; ++at)
          f(row * width + column, places[at] * width + column);
      });
}

}  // namespace sluice::internal::gpu
