// The nodes that a training loop runs beside its step.
#pragma once

#include <vector>

#include "train/trainer/objective.h"

namespace sluice::internal {

struct SideUpdates {
  std::vector<Operation> to_run;
  std::vector<Operation> without_inputs;
};

// Of "update_ops", and of the moving averages that no collection lists, those that the objective's step doesn't run
// itself. `fed` are all the tensors that a step is given.
SideUpdates FindSideUpdates(const Model& model, const Objective& objective, const std::vector<Output>& fed);

// The variables that running `roots` may write.
std::vector<Variable> VariablesWrittenBy(const Graph& graph, const std::vector<Operation>& roots,
                                         const std::vector<Output>& fed);

}  // namespace sluice::internal
