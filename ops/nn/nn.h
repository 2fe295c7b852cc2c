// The parts of this family, which RegisterNnOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterBatchNormOps(OpRegistry& registry);
void RegisterBiasOps(OpRegistry& registry);
void RegisterConvOps(OpRegistry& registry);
void RegisterLrnOps(OpRegistry& registry);
void RegisterPoolOps(OpRegistry& registry);
void RegisterSoftmaxOps(OpRegistry& registry);
void RegisterTopKOps(OpRegistry& registry);

}  // namespace sluice::internal
