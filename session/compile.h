#pragma once

#include "session/placer.h"
#include "session/program.h"

namespace sluice::internal {

// Schedules a placed graph and turns it into instructions, which point into it. Without `optimize`, every
// node runs in every iteration and every run.
Program Compile(const PlanGraph& graph, const Placer& placer, SessionState& session, bool optimize);

}  // namespace sluice::internal
