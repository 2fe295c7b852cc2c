// The inner loops of the float32 matrix product, for the best instruction set that this machine has.
#pragma once

#include <cstdint>

#include "ops/linalg/epilogue.h"

namespace sluice::internal {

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

  // `depth` rows of the panel that comes next, which are fetched into the cache meanwhile; or null.
  const float* next_b;
  int64_t next_b_stride;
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
