#pragma once

#include "session/compiler/placement/devices.h"
#include "session/compiler/plan_graph.h"
#include "session/compiler/program.h"

namespace sluice::internal {

// Schedules a placed graph and turns it into instructions, which point into it. Without `optimize`, every
// node runs in every iteration and every run.
// `devices` is null if no node is on a GPU.
Program Compile(const PlanGraph& graph, Devices* devices, SessionState& session, bool optimize);

}  // namespace sluice::internal
