// What tells a graph's training from its inference: the name of a flag, and the forms that only training has.
#pragma once

#include <optional>
#include <string>

#include "graph/ir/node.h"

namespace sluice::internal {

// A flag's value for training, if its name says what that is, as "is_training" and "is_test" do.
std::optional<bool> TrainingValueByName(const std::string& name);

// Whether it is a fused batch normalisation, by the batch's own statistics or else by stored ones.
bool IsBatchNorm(const Node& node, bool training);

// Whether it writes a blend of a variable's old value, scaled, and a statistic such as a batch's mean.
bool UpdatesMovingAverage(const Node& node);

}  // namespace sluice::internal
