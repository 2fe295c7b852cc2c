// A loop's counters and predicates, which take far less time to compute than a kernel takes to start.
#pragma once

#include "core/allocator.h"
#include "graph/ir/node.h"

namespace sluice::internal {

// Sets `result`, for which TakesScalar holds, from two scalars. An op of one operand is given it twice.
using ScalarFunction = void (*)(const Tensor& x, const Tensor& y, Tensor& result);

// Null unless `node` is common arithmetic whose operands may be scalars.
ScalarFunction FindScalarFunction(const Node& node);

// Whether a slot can be given a scalar without touching its shape.
inline bool TakesScalar(const Tensor& slot) {
  return slot.rank() == 0 && slot.size() == 1 && !TensorAccess::buffer(slot);
}

// Copies the commonest scalars, in a fraction of the time that a whole Tensor takes. Returns false for other values.
inline bool CopyScalar(const Tensor& from, Tensor& to) {
  if (from.rank() != 0 || TensorAccess::buffer(from) || !TakesScalar(to)) return false;
  const auto copy = [&]<typename T>(T) {
    return TensorAccess::SetLocal(to, *static_cast<const T*>(from.data())), true;
  };
  if (from.dtype() == DType::kInt32) return copy(int32_t{});
  if (from.dtype() == DType::kFloat) return copy(float{});
  return from.dtype() == DType::kBool && copy(bool{});
}

}  // namespace sluice::internal
