// What the files of neural-network gradients share.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

// Batch norm and local response normalisation.
void RegisterNormalizationGradients(GradientRegistry& registry);

}  // namespace sluice::internal
