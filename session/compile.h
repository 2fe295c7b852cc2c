#pragma once

#include "session/placer.h"
#include "session/program.h"

namespace sluice::internal {

// Schedules a placed graph and turns it into instructions, which point into it.
Program Compile(const PlanGraph& graph, const Placer& placer, SessionState& session);

}  // namespace sluice::internal
