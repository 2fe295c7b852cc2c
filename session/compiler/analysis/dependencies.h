// What a control edge can carry, worked out so that passes can tell when one carries nothing.
#pragma once

#include <map>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// For each node, by id: whether it or any node upstream writes a variable, checks something, or has another effect that
// shows outside the run.
std::vector<bool> FindEffects(const PlanGraph& graph);

// When each tensor is live, as a set of conditions that must all hold.
class Liveness {
 public:
  using Conditions = std::vector<int>;  // Sorted.

  explicit Liveness(const PlanGraph& graph);

  const Conditions& Of(const Node& node) const { return conditions_[node.id]; }
  Conditions Of(Output tensor) const;

  static bool Implies(const Conditions& known, const Conditions& wanted);
  static Conditions Both(const Conditions& a, const Conditions& b);

 private:
  Conditions OfMerge(const Node& merge);
  int NewCondition() { return 2 * count_++; }

  std::vector<Conditions> conditions_;
  // For each Switch, the condition that its predicate is false. The next number is that it is true.
  std::vector<int> predicates_;
  int count_ = 0;
};

}  // namespace sluice::internal
