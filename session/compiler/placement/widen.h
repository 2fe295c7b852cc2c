#pragma once

#include "session/compiler/placement/devices.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Where a GPU has a node's kernel for float32 but not for its 16-bit floats, has the node compute in float32 between
// casts, as the CPU's kernel does within itself.
void WidenForGpus(PlanGraph& graph, const Devices& devices);

}  // namespace sluice::internal
