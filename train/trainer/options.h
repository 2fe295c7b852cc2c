#pragma once

#include <string>

#include "distributed/steps/agreement.h"
#include "sluice/trainer.h"

namespace sluice::internal {

// The field of an option that only a new optimizer has a use for, if any was given. Otherwise null.
const char* OptionOfNewOptimizer(const train::TrainOptions& options);

// The options that ranks must agree on. Paths may differ, and so may what only concerns speed.
std::vector<Fact> FactsOf(const ModelInputs& inputs, const train::TrainOptions& options, const ModelMessages& messages);

}  // namespace sluice::internal
