// The order that a graph gives to effects, worked out so that a pass can tell when a control edge adds nothing to it.
//
// Each node gets the set of effects that must happen before it does, in the same iteration. Nodes share sets where they
// can. That an effect happens at all is not at stake here: PlanGraph keeps those nodes whatever edges go.
#pragma once

#include <bitset>
#include <deque>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class EffectOrder {
 public:
  explicit EffectOrder(const PlanGraph& graph);

  // Whether a node that waits for `others` thereby waits for every effect of `source` and upstream of it.
  bool IsImplied(const Node& source, std::span<const Output> others) const;

 private:
  // Bounds the memory that the sets take. All further effects share the last bit, which nothing implies.
  static constexpr size_t kMostEffects = 2048;
  using Effects = std::bitset<kMostEffects>;

  const Effects* Union(const Effects* a, const Effects* b);

  std::deque<Effects> sets_;
  std::vector<const Effects*> before_;  // By id, with the node's own effect. Null if there are none.
};

}  // namespace sluice::internal
