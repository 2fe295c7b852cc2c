// What RegisterMathOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterComplexOps(OpRegistry& registry);
void RegisterElementwiseOps(OpRegistry& registry);
void RegisterOrderOps(OpRegistry& registry);
void RegisterRangeOps(OpRegistry& registry);
void RegisterReductionOps(OpRegistry& registry);
void RegisterScanOps(OpRegistry& registry);
void RegisterSegmentOps(OpRegistry& registry);

}  // namespace sluice::internal
