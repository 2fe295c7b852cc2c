// The inner loops of the matrix product, for the best instruction set that this machine has.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/gemm/epilogue.h"

namespace sluice::internal {

// How many fill a cache line.
template <typename T>
inline constexpr int64_t kLineOf = 64 / sizeof(T);
inline constexpr int64_t kLineFloats = kLineOf<float>;
inline constexpr int kMostRuns = 4;

// A block of A times one panel of B: a strip of columns as wide as a register tile, or narrower.
template <typename T>
struct PanelProduct {
  int64_t rows, depth, cols;

  const T* a;
  const int64_t *a_rows, *a_cols;  // Offsets, as in a MatrixView.

  const T* b;  // Each row can be read up to a whole number of vectors.
  int64_t b_stride;

  T* c;
  const int64_t* c_rows;
  EpilogueOf<T> epilogue;

  // What of B to fetch into the cache meanwhile: as much as a panel, in runs of `depth` lines, one run for each of the
  // first few tiles. Null ends the list.
  std::array<const T*, kMostRuns + 1> runs_ahead;
  int64_t ahead_stride;  // From one line of a run to the next.

  void FetchAhead(const T* first, int64_t panel_width, int64_t line_stride, int64_t run_stride) {
    runs_ahead = {};
    for (int64_t i = 0; i * kLineOf<T> < panel_width; ++i) runs_ahead[i] = first + i * run_stride;
    ahead_stride = line_stride;
  }
  void FetchPackedAhead(const T* panel, int64_t panel_width) {
    FetchAhead(panel, panel_width, kLineOf<T>, depth * kLineOf<T>);
  }
};

template <typename T>
struct GemmKernels {
  int64_t lanes;        // Elements in a vector.
  int64_t panel_width;  // Columns in a whole panel.
  int64_t max_depth;    // The deepest panel that stays in the cache from which the kernel can afford to read it.

  void (*multiply)(const PanelProduct<T>& product);

  // sums[i * b_count + j] = a[i] . b[j], for rows of `depth` contiguous elements.
  void (*dots)(const T* a, int64_t a_stride, int64_t a_count, const T* b, int64_t b_stride, int64_t b_count,
               int64_t depth, T* sums);

  // Copies `width` elements from each `from + rows[i]` to `to + i * to_stride`, with zeros up to a whole vector.
  void (*copy_rows)(const T* from, const int64_t* rows, int64_t count, int64_t width, T* to, int64_t to_stride);

  // to[j * to_stride + i] = from[rows[i] + j], for i < count and j < width.
  void (*transpose)(const T* from, const int64_t* rows, int64_t count, int64_t width, T* to, int64_t to_stride);

  // Applies an epilogue to one row of sums.
  void (*finish)(const T* sums, int64_t count, const EpilogueOf<T>& epilogue, T* output);
};

// For float or double.
template <typename T = float>
const GemmKernels<T>& BestGemmKernels();
template <>
const GemmKernels<float>& BestGemmKernels<float>();
template <>
const GemmKernels<double>& BestGemmKernels<double>();

}  // namespace sluice::internal
