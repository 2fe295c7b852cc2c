#pragma once

#include <map>

#include "session/compiler/placement/devices.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Cuts each edge between two devices with a _Send and a _Recv: one pair for a tensor and a destination. In the plan the
// two are joined by an edge, which carries deadness and frames as any other does, so a loop may span devices.
// A GPU's node that wants on the host what another has in the GPU's memory, or the reverse, gets a pair too.
void Partition(PlanGraph& graph, const Devices& devices);

// Each device's part, as a binary GraphDef.
std::map<std::string, std::string> PartitionGraphs(const PlanGraph& graph);

}  // namespace sluice::internal
