// Which values stay the same from one iteration or one run to the next, so that they can be cached.
//
// Nothing moves in the graph: a node whose results are cached still waits for its control inputs, is dead when they
// are, and fails only if it is reached. Across runs only weights, what goes into them, and small values are worth the
// memory.
#pragma once

#include <unordered_set>

#include "session/compiler/analysis/frames.h"
#include "session/compiler/analysis/origins.h"

namespace sluice::internal {

// Whether input `i` is declared as weights, and the node's kernel is one that packs them.
bool IsWeightInput(const Node& node, int i);

// Whether all its outputs are known to be about as small as a bias.
bool HasSmallOutputs(const Node& node);

class Invariance {
 public:
  Invariance(const PlanGraph& graph, const Frames& frames);

  // Whenever they are live, the node's outputs are the same throughout one execution of the loop that reads them.
  bool IsLoopInvariant(const Node& node) const { return facts_[node.id].loop_invariant; }
  // The same for a tensor as its reader sees it. A reference is read anew each time.
  bool IsLoopInvariant(Output input) const { return IsLoopInvariant(NodeOf(input)) && !InfoOf(input).is_ref; }
  // They are weights, or go into weights, and follow from constants and from variables that the plan only reads.
  bool IsRunInvariant(const Node& node) const { return facts_[node.id].run_invariant; }
  // The same for input `i` as `node` sees it, which for a reference is the variable's value.
  bool InputIsRunInvariant(const Node& node, int i) const;
  // Whether input `i` of `node` is such weights, and goes whole to nothing but kernels that may pack it.
  bool InputIsOnlyPacked(const Node& node, int i) const;
  bool IsOnlyPacked(const Node& node) const { return facts_[node.id].only_packed; }

 private:
  struct Facts {
    bool goes_into_weights = false, loop_invariant = false, run_invariant = false, only_packed = true;
  };

  void FindWrites(const PlanGraph& graph);
  void FindWeights(const PlanGraph& graph);
  void Settle(const Node& node, bool caches_derived_weights);
  void FindOnlyPacked(const PlanGraph& graph);
  bool IsOnlyRead(Output handle) const;
  bool DerivedWeightsAreTooLarge(const PlanGraph& graph) const;

  const Frames& frames_;
  const Origins origins_;
  std::vector<Facts> facts_;
  std::vector<bool> writing_frames_;  // Whether a node in the frame, or in a loop within it, writes a variable.
  std::unordered_set<const Node*> written_;
  bool any_may_change_ = false;
};

}  // namespace sluice::internal
