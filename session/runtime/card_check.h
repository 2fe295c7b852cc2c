#pragma once

#include "graph/schema/gpu_module.h"

namespace sluice::internal {

// Runs a small graph on the card and on the CPU, unless this card has passed before with the same driver, libraries and
// build. Throws kFailedPrecondition, naming the step, if the card fails or the results differ.
void CheckCard(const Card& card, const GpuOptions& options);

}  // namespace sluice::internal
