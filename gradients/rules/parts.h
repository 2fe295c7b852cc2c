// What RegisterMathGradients, RegisterArrayGradients and RegisterLinalgGradients call.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

void RegisterCollectiveGradients(GradientRegistry& registry);
void RegisterElementwiseGradients(GradientRegistry& registry);
void RegisterIndexingGradients(GradientRegistry& registry);
void RegisterMatrixGradients(GradientRegistry& registry);
void RegisterSegmentGradients(GradientRegistry& registry);

// The gradient of the rows `indices`, of any shape, that were read from `params`.
Gradient RowsGradient(const GradientContext& g, Output params, Output indices, Output rows);

}  // namespace sluice::internal
