// What RegisterArrayOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterAxisOps(OpRegistry& registry);
void RegisterBlockOps(OpRegistry& registry);
void RegisterDiagonalOps(OpRegistry& registry);
void RegisterFillOps(OpRegistry& registry);
void RegisterGatherOps(OpRegistry& registry);
void RegisterJoinOps(OpRegistry& registry);
void RegisterPadOps(OpRegistry& registry);
void RegisterPartitionOps(OpRegistry& registry);
void RegisterRearrangeOps(OpRegistry& registry);
void RegisterRowOps(OpRegistry& registry);
void RegisterScatterOps(OpRegistry& registry);
void RegisterSearchOps(OpRegistry& registry);
void RegisterShapeOps(OpRegistry& registry);
void RegisterSliceOps(OpRegistry& registry);

}  // namespace sluice::internal
