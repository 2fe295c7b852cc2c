// Discrete Fourier transforms of any length, by pocketfft. Each lane of a vector transforms a line of its own.
#pragma once

#include <functional>

#include "kernels/gemm/matrix_view.h"
#include "sluice/dtype.h"

namespace sluice::internal {

// The inverses divide by the length. The spectrum of real numbers is symmetric, so it has just `length / 2 + 1` terms.
enum class Transform : uint8_t { kForward, kInverse, kFromReals, kToReals };

// The lines along the middle axis of [outer, from_length, inner], and of [outer, to_length, inner], numbered in the
// order of their first elements. A transform reads as much of a line as it needs. The two may be the same memory if
// they have the same type and shape.
struct FourierLines {
  const void* from;
  void* to;
  int64_t from_length, to_length, inner;
};

// Transforms some of the lines. Any number of threads may call it at once.
using FourierPlan = std::function<void(const FourierLines& lines, Range which)>;

// No vector has more lanes, so lines are best handed over in multiples of it.
inline constexpr int64_t kFourierBatch = 16;

// `real` is float32 or float64.
FourierPlan PlanFourier(Transform transform, DType real, int64_t length);

}  // namespace sluice::internal
