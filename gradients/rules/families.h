// Each family of ops has a file of gradients, which registers them through one function.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

void RegisterArrayGradients(GradientRegistry& registry);
void RegisterFunctionGradients(GradientRegistry& registry);
void RegisterRaggedGradients(GradientRegistry& registry);
void RegisterListGradients(GradientRegistry& registry);
void RegisterDataGradients(GradientRegistry& registry);  // Strings, parsing, tables, audio and files.
void RegisterImageGradients(GradientRegistry& registry);
void RegisterLinalgGradients(GradientRegistry& registry);
void RegisterMathGradients(GradientRegistry& registry);
void RegisterNnGradients(GradientRegistry& registry);
void RegisterQuantizeGradients(GradientRegistry& registry);
void RegisterRandomGradients(GradientRegistry& registry);
void RegisterSequenceGradients(GradientRegistry& registry);
void RegisterSignalGradients(GradientRegistry& registry);
void RegisterSparseGradients(GradientRegistry& registry);
void RegisterStateGradients(GradientRegistry& registry);

}  // namespace sluice::internal
