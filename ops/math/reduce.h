#pragma once

#include "sluice/shape_context.h"

namespace sluice::internal {

enum class Reduction : uint8_t { kSum, kProd, kMax, kMin };

// The inner loops of one reduction on one type. Both read `rows` runs of `count` elements, `stride` apart, and need at
// least one of each.
struct ReduceLoops {
  using Loop = void (*)(const void* in, int64_t rows, int64_t count, int64_t stride, void* out);
  Loop each_row = nullptr;
  Loop each_column = nullptr;
};

// For float32. Null for kProd.
ReduceLoops VectorReduceLoops(Reduction reduction);

// The element-wise op that takes one step of it.
std::string_view CombiningOp(Reduction reduction);
// The scalar that it gives for no elements. Extremes of floats are infinite, unless `finite`.
Tensor IdentityOf(Reduction reduction, DType dtype, bool finite = false);

// The shape function of ops that take a tensor, axes and "keep_dims".
void ReductionShape(ShapeContext& c);
// For each axis, 1 if it is among `axes`. Throws kInvalidArgument for one that is out of range.
Dims ReducedAxes(const Dims& axes, int rank);

}  // namespace sluice::internal
