#pragma once

#include "sluice/trainer.h"

namespace sluice::internal {

// Throws OptionError for an optimizer, an option of it, or a schedule that there is none of.
void CheckOptimizerOptions(const train::TrainOptions& options);

// Minimises `loss` over `variables` with the optimizer, schedule and clipping that `options` describe. Each step also
// advances `global_step`, unless that is null.
Operation AddNewOptimizer(const Scope& s, const train::TrainOptions& options, int64_t total_steps, Output loss,
                          const std::vector<Variable>& variables, const Variable& global_step);

}  // namespace sluice::internal
