// The order in which a plan's nodes run.
//
// It is the order in which they were made, which for a gradient is layer by layer, but for three rules. A step that
// costs nothing, or frees as many bytes as it takes, runs as soon as it can. A step that may block runs when nothing
// else can. And a step that writes a variable waits for those that read it, unless they in turn wait for it.
#pragma once

#include "session/compiler/analysis/frames.h"

namespace sluice::internal {

// A node, or else the whole of a loop.
struct Step {
  const Node* node = nullptr;
  int frame = 0;
};

// The steps of each frame.
std::vector<std::vector<Step>> Schedule(const PlanGraph& graph, const Frames& frames);

}  // namespace sluice::internal
