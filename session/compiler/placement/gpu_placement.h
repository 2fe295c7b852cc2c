#pragma once

#include "session/compiler/placement/devices.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Each node comes with the device that it asks for, or none. Those that compute on floats, or on what is on a GPU
// already, are given a GPU unless they ask for a CPU. The others are left with no device, or with their CPU.
// `stays_on_host` marks more that are left, by id.
void PlaceOnGpus(PlanGraph& graph, Devices& devices, const std::vector<bool>& stays_on_host);

// The optimiser may make nodes that a GPU has no kernel for.
void MoveUnsupportedToCpu(PlanGraph& graph, const Devices& devices);

}  // namespace sluice::internal
