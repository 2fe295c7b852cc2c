// Which values stay the same from one iteration or one run to the next, so that work on them needn't be repeated.
#pragma once

#include <unordered_set>

#include "session/compiler/analysis/frames.h"

namespace sluice::internal {

// Nothing moves in the graph: a node whose results are kept still waits for its control inputs, is dead when they are,
// and fails only if it is reached.
class Steadiness {
 public:
  Steadiness(const PlanGraph& graph, const Frames& frames);

  // Whenever they are live, the node's outputs are the same throughout one execution of the loop that reads them.
  bool IsInvariant(const Node& node) const { return facts_[node.id].invariant; }
  // They are weights, or go into weights, and follow from constants and from variables that the plan only reads.
  bool Lasts(const Node& node) const { return facts_[node.id].lasts; }
  // The same for input `i` as `node` sees it, which for a reference is the variable's value.
  bool InputLasts(const Node& node, int i) const;
  // Whether `node` is a product or a convolution that gains from packing its inputs after the first.
  static bool TakesWeights(const Node& node);
  // Whether a node in `frame`, or in a loop within it, writes a variable.
  bool WritesVariables(int frame) const { return writing_frames_[frame]; }

 private:
  struct Facts {
    const Node* variable = nullptr;  // What its handle or reference names, if that is plain to see.
    bool goes_into_weights = false, invariant = false, lasts = false;
  };

  void FindWrites(const PlanGraph& graph);
  void FindWeights(const PlanGraph& graph);
  void Settle(const Node& node);
  bool IsOnlyRead(Output handle) const;

  const Frames& frames_;
  std::vector<Facts> facts_;
  std::vector<bool> writing_frames_;
  std::unordered_set<std::string> written_;  // By ResourceName.
  bool any_may_change_ = false;
};

// Whether `node` hands on its first input as it is, in every iteration in which it runs.
bool PassesOn(const Node& node);

}  // namespace sluice::internal
