// The loops of softmax and its losses, over one row that is not empty.
#pragma once

#include <cstdint>

namespace sluice::internal {

// log(softmax(x)) is (x - largest) - log(total).
template <typename T>
struct SoftmaxSums {
  T largest, total;
};

// Writes softmax(x) to `y`, which may be `x`, or null for just the sums.
SoftmaxSums<float> SoftmaxRow(const float* x, int64_t size, float* y);
SoftmaxSums<double> SoftmaxRow(const double* x, int64_t size, double* y);

}  // namespace sluice::internal
