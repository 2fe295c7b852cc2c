#include "ops/common/variable_update.h"

#include <algorithm>

#include "graph/ir/node.h"

namespace sluice::internal {

VariableUpdate::VariableUpdate(KernelContext& k, int count, DType dtype) {
  std::array<VariableState*, kMost> variables = {};
  for (int i = 0; i < count; ++i) {
    VariableState& variable = k.resource<VariableState>(i);
    if (variable.dtype() != dtype)
      throw InvalidArgument(variable.Describe(), " holds ", variable.dtype(), ", not ", dtype);
    variables.at(i) = &variable;
  }
  // Locking in order of address keeps concurrent runs from deadlocking.
  std::array<VariableState*, kMost> order = variables;
  std::ranges::sort(order);
  for (int i = kMost - count; i < kMost; ++i) {
    if (i == 0 || order[i] != order[i - 1]) locks_[i] = std::unique_lock(order[i]->mutex());
  }
  for (int i = 0; i < count; ++i) values_[i] = &variables[i]->MutableValue();
  if (k.num_outputs() > 0 && k.node().outputs[0].is_ref) k.set_output(0, k.input(0));
}

}  // namespace sluice::internal
