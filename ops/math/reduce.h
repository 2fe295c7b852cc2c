#pragma once

#include "ops/math/formulas.h"
#include "sluice/shape_context.h"

namespace sluice::internal {

enum class Reduction : uint8_t { kSum, kProd, kMax, kMin };

// The formula for one step of it.
template <Reduction kReduction>
using Combine = std::tuple_element_t<static_cast<size_t>(kReduction),
                                     std::tuple<formula::Add, formula::Mul, formula::Maximum, formula::Minimum>>;

// Reduces the middle axis of [outer, length, inner] in pieces of at most `piece`, to [outer, pieces, inner].
struct ReducePass {
  SLUICE_HOST_DEVICE int64_t pieces() const { return (length + piece - 1) / piece; }

  int64_t outer, length, inner, piece;
};

// A pass for each run of reduced axes. A long one takes several, which spreads it over threads and, as in a pairwise
// sum, keeps rounding errors small.
// `longest` gives the most that a piece may be, for so many elements inside the axis.
std::vector<ReducePass> PlanPasses(const Shape& shape, const Dims& reduced, int64_t (*longest)(int64_t inner));

// The inner loops of one reduction on one type. Both read `rows` runs of `count` elements, `stride` apart, and need at
// least one of each.
struct ReduceLoops {
  using Loop = void (*)(const void* in, int64_t rows, int64_t count, int64_t stride, void* out);
  Loop each_row = nullptr;
  Loop each_column = nullptr;
};

// Null unless `dtype` is float32 or float64, or for all but kProd, int32 or int64.
ReduceLoops VectorReduceLoops(Reduction reduction, DType dtype);

// The element-wise op that takes one step of it.
std::string_view CombiningOp(Reduction reduction);
// The scalar that it gives for no elements. Extremes of floats are infinite, unless `finite`.
Tensor IdentityOf(Reduction reduction, DType dtype, bool finite = false);

// The shape function of ops that take a tensor, axes and "keep_dims".
void ReductionShape(ShapeContext& c);
// For each axis, 1 if it is among `axes`. Throws kInvalidArgument for one that is out of range.
Dims ReducedAxes(const Dims& axes, int rank);

}  // namespace sluice::internal
