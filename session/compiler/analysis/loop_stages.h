// Dividing a loop's body into stages, each of which runs for a block of iterations before the next one does.
//
// A product that is on none of the loop's cycles, such as that of a recurrent layer's input, is then done once for the
// whole block. What reads it goes in a later stage. So stacked layers run one at a time, and each finds its own weights
// in the cache.
#pragma once

#include "session/compiler/analysis/invariance.h"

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

// With an epilogue or without.
bool IsMatMul(const Node& node);
// Whether weights of this shape take long enough to read that products with them are worth gathering.
bool IsWorthBatching(const PartialShape& weights);

class LoopStages {
 public:
  // One stage for each frame.
  LoopStages(const PlanGraph& graph, const Frames& frames)
      : stages_(graph.size()), batched_(graph.size()), hand_over_bytes_(frames.size()) {}
  LoopStages(const PlanGraph& graph, const Frames& frames, const Invariance& invariance);

  // Within the frame that it runs in.
  int Of(const Node& node) const { return stages_[node.id]; }
  // Whether `node` is a product that waits for the end of its stage.
  bool IsBatched(const Node& node) const { return batched_[node.id]; }
  // The most that one iteration's stages hold for each other. Infinite if sizes are open.
  double HandOverBytes(int frame) const { return hand_over_bytes_[frame]; }

 private:
  void WeighHandOvers(const std::vector<const Node*>& nodes, const Frames& frames, const Invariance& invariance);

  std::vector<int> stages_;
  std::vector<bool> batched_;
  std::vector<double> hand_over_bytes_;
};

}  // namespace sluice::internal
