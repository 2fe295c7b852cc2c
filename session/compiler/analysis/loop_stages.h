// Dividing a loop's body into stages, each of which runs for a block of iterations before the next one does.
//
// A product that is on none of the loop's cycles, such as that of a recurrent layer's input, is then done once for the
// whole block. What reads it goes in a later stage. So stacked layers run one at a time, and each finds its own weights
// in the cache.
#pragma once

#include "session/compiler/analysis/steadiness.h"

namespace sluice::internal {

// The nodes of each loop that feed back into each other, or must for another reason keep in step.
class LoopCycles {
 public:
  LoopCycles(const PlanGraph& graph, const Frames& frames);

  // False for the root, and for a loop that holds another, leaves the CPU, or has effects whose order could be seen.
  bool CanBeStaged(int frame) const { return can_be_staged_[frame]; }
  // Groups are numbered so that a node's inputs are in its own or an earlier one.
  int GroupOf(const Node& node) const { return groups_[node.id]; }
  bool IsOnACycle(const Node& node) const { return sizes_[GroupOf(node)] > 1; }

 private:
  std::vector<bool> can_be_staged_;
  std::vector<int> groups_, sizes_;
};

// Whether weights of this shape take long enough to read that products with them are worth gathering.
bool IsWorthBatching(const PartialShape& weights);

class LoopStages {
 public:
  // One stage for each frame.
  explicit LoopStages(const PlanGraph& graph) : stages_(graph.size()), batched_(graph.size()) {}
  LoopStages(const PlanGraph& graph, const Frames& frames, const Steadiness& steadiness);

  // Within the frame that it runs in.
  int Of(const Node& node) const { return stages_[node.id]; }
  // Whether `node` is a product that waits for the end of its stage.
  bool IsBatched(const Node& node) const { return batched_[node.id]; }

 private:
  std::vector<int> stages_;
  std::vector<bool> batched_;
};

}  // namespace sluice::internal
