#pragma once

#include "session/compiler/analysis/frames.h"

namespace sluice::internal {

// A node, or else the whole of a loop.
struct Step {
  const Node* node = nullptr;
  int frame = 0;
};

// The order in which each frame runs its steps. It is the order in which the nodes were made, which for a gradient is
// layer by layer, but for two rules. A step that frees memory or costs nothing runs as soon as it can. And a step that
// writes a variable waits for those that read it, unless they in turn wait for it.
std::vector<std::vector<Step>> Schedule(const PlanGraph& graph, const Frames& frames);

}  // namespace sluice::internal
