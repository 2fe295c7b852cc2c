// The inner loops of the float32 matrix product, for the best instruction set that this machine has.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/gemm/epilogue.h"

namespace sluice::internal {

inline constexpr int64_t kLineFloats = 16;  // In a cache line.
inline constexpr int kMostRuns = 4;

// A block of A times one panel of B: a strip of columns as wide as a register tile, or narrower.
struct PanelProduct {
  int64_t rows, depth, cols;

  const float* a;
  const int64_t *a_rows, *a_cols;  // Offsets, as in a MatrixView.

  const float* b;  // Each row can be read up to a whole number of vectors.
  int64_t b_stride;

  float* c;
  const int64_t* c_rows;
  Epilogue epilogue;

  // What of B to fetch into the cache meanwhile: as much as a panel, in runs of `depth` lines, one run for each of the
  // first few tiles. Null ends the list.
  std::array<const float*, kMostRuns + 1> runs_ahead;
  int64_t ahead_stride;  // From one line of a run to the next.

  void FetchAhead(const float* first, int64_t panel_width, int64_t line_stride, int64_t run_stride) {
    runs_ahead = {};
    for (int64_t i = 0; i * kLineFloats < panel_width; ++i) runs_ahead[i] = first + i * run_stride;
    ahead_stride = line_stride;
  }
  void FetchPackedAhead(const float* panel, int64_t panel_width) {
    FetchAhead(panel, panel_width, kLineFloats, depth * kLineFloats);
  }
};

struct GemmKernels {
  int64_t lanes;        // Floats in a vector.
  int64_t panel_width;  // Columns in a whole panel.
  int64_t max_depth;    // The deepest panel that stays in the cache from which the kernel can afford to read it.

  void (*multiply)(const PanelProduct& product);

  // sums[i * b_count + j] = a[i] . b[j], for rows of `depth` contiguous floats.
  void (*dots)(const float* a, int64_t a_stride, int64_t a_count, const float* b, int64_t b_stride, int64_t b_count,
               int64_t depth, float* sums);

  // Copies `width` floats from each `from + rows[i]` to `to + i * to_stride`, with zeros up to a whole vector.
  void (*copy_rows)(const float* from, const int64_t* rows, int64_t count, int64_t width, float* to, int64_t to_stride);

  // to[j * to_stride + i] = from[rows[i] + j], for i < count and j < width.
  void (*transpose)(const float* from, const int64_t* rows, int64_t count, int64_t width, float* to, int64_t to_stride);

  // Applies an epilogue to one row of sums.
  void (*finish)(const float* sums, int64_t count, const Epilogue& epilogue, float* output);
};

const GemmKernels& BestGemmKernels();

}  // namespace sluice::internal
