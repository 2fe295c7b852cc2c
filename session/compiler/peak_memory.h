// An estimate of the most memory that a plan's tensors take at once, by which to compare two plans for one request.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

struct PeakMemory {
  // In bytes, each once with all open sizes small and once with them large.
  struct Bytes {
    double if_small = 0, if_large = 0;
  };

  Bytes peak;
  Bytes largest_tensor;
};

// Follows the schedule, with each loop's body run once. Lists, stacks and kernels' scratch space aren't counted.
PeakMemory EstimatePeakMemory(const PlanGraph& graph);

// Whether all its tensors at once would take less than the spare bytes and its own nodes do.
bool TakesLittleMemory(const PlanGraph& graph);

}  // namespace sluice::internal
