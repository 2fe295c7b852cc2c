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

// For float or double. Results may lie where `x` does, but for a gradient.
template <typename T>
struct SoftmaxLoops {
  static SoftmaxLoops Best();

  SoftmaxSums<T> (*softmax)(const T* x, int64_t size, T* y);
  void (*log_softmax)(const T* x, int64_t size, T* y);
  // Returns the loss, and writes softmax(x) - labels.
  T (*cross_entropy)(const T* x, const T* labels, int64_t size, T* gradient);
};
template <>
SoftmaxLoops<float> SoftmaxLoops<float>::Best();
template <>
SoftmaxLoops<double> SoftmaxLoops<double>::Best();

struct FloatRows {
  float* data;
  int64_t rows, cols, stride;
};

// x * scale + addend. The addend may have no data; its columns are contiguous, or all one.
struct Rescaling {
  float scale = 1;
  MatrixView addend;
};

struct BoolRows {
  const bool* data;
  int64_t row_stride, col_stride;  // The second is 1, or 0.
};

// These work in place, and but for DivideRows use the rest of a row's last cache line as scratch.
// Softmax in two halves, for a caller with something linear to do in between. The first rescales each element, makes it
// into exp(x - the largest in its row), and gives each row's total.
void ExponentiateRows(const FloatRows& x, const Rescaling& first, float* totals);
void DivideRows(const FloatRows& x, const float* totals);
// Rescales each element, and multiplies it by `factors`, which are like an addend.
void RescaleRows(const FloatRows& x, const Rescaling& first, const MatrixView& factors);
// Rescales each element where `visible` is true, and makes it `hidden` elsewhere.
void HideScores(const FloatRows& x, const Rescaling& first, const BoolRows& visible, float hidden);
// Takes a gradient back through a softmax whose results, laid out like it, are `softmax`.
void SoftmaxGradientRows(const FloatRows& gradient, const float* softmax);

}  // namespace sluice::internal
