// The parts of this family, which RegisterNnOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterBatchNormOps(OpRegistry& registry);
void RegisterBiasOps(OpRegistry& registry);
void RegisterConv3DOps(OpRegistry& registry);
void RegisterConvOps(OpRegistry& registry);
void RegisterFractionalPoolOps(OpRegistry& registry);
void RegisterLrnOps(OpRegistry& registry);
void RegisterPatchOps(OpRegistry& registry);
void RegisterPoolOps(OpRegistry& registry);
void RegisterRegionPoolOps(OpRegistry& registry);
void RegisterSoftmaxOps(OpRegistry& registry);
void RegisterTopKOps(OpRegistry& registry);

}  // namespace sluice::internal
