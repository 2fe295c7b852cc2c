#pragma once

#include "ops/math/loops.h"
#include "ops/math/reduce.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// Reduces whole tensors of one type and shape.
class Reducer {
 public:
  // Throws kInvalidArgument for an axis that is out of range.
  Reducer(Reduction reduction, bool is_mean, DType dtype, const Shape& shape, const Dims& axes, Shape result);

  // The result may be a view of `x`.
  Tensor operator()(KernelContext& k, const Tensor& x) const;

 private:
  Reduction reduction_;
  bool is_mean_;
  DType wide_;
  Shape result_;
  ReduceLoops loops_;
  std::vector<ReducePass> passes_;
  // For a mean.
  Tensor count_;
  std::optional<ElementFunction> divide_;
};

}  // namespace sluice::internal
