// What RegisterMathOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterElementwiseOps(OpRegistry& registry);
void RegisterRangeOps(OpRegistry& registry);
void RegisterReductionOps(OpRegistry& registry);
void RegisterScanOps(OpRegistry& registry);
void RegisterSegmentOps(OpRegistry& registry);

}  // namespace sluice::internal
