// The loops of softmax and its losses, over one row that is not empty.
#pragma once

#include <cstdint>

#include "kernels/gemm/matrix_view.h"

namespace sluice::internal {

// log(softmax(x)) is (x - largest) - log(total).
template <typename T>
struct SoftmaxSums {
  T largest, total;
};

// Writes softmax(x) to `y`, which may be `x`, or null for just the sums.
SoftmaxSums<float> SoftmaxRow(const float* x, int64_t size, float* y);
SoftmaxSums<double> SoftmaxRow(const double* x, int64_t size, double* y);

struct FloatRows {
  float* data;
  int64_t rows, cols, stride;
};

// Softmax in two halves, for a caller with something linear to do in between. The first makes each element x into
// exp(x * scale + addend - the largest of those in its row), and gives each row's total. It uses the rest of a row's
// last cache line as scratch. The addend may have no data; its columns are contiguous, or all one.
void ExponentiateRows(const FloatRows& x, float scale, const MatrixView& addend, float* totals);
// Makes each element x into x * scale + addend where `visible` is true, and into `hidden` elsewhere.
struct BoolRows {
  const bool* data;
  int64_t row_stride, col_stride;  // The second is 1, or 0.
};
void HideScores(const FloatRows& x, float scale, const MatrixView& addend, const BoolRows& visible, float hidden);
void DivideRows(const FloatRows& x, const float* totals);

}  // namespace sluice::internal
