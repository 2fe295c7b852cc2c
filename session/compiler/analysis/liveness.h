// When each tensor is live, worked out so that a pass can tell when an edge carries no deadness.
//
// A node is live when all of a set of conditions hold. A Switch adds the condition that its predicate is true or false,
// and a Merge of both sides takes it away again. Whatever can't be followed gets a new condition of its own.
#pragma once

#include <map>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class Liveness {
 public:
  using Conditions = std::vector<int>;  // Sorted.

  enum class Loops : uint8_t {
    // Each loop variable has a condition of its own, so no edge from one is implied by another.
    kOpaque,
    // Those of a loop in the usual form share one. That hides what each has waited for, outside the loop and in earlier
    // iterations, so it is only for edges into nodes that have no effects.
    kFollowed,
  };

  explicit Liveness(const PlanGraph& graph, Loops loops = Loops::kOpaque);

  const Conditions& Of(const Node& node) const { return conditions_[node.id]; }
  Conditions Of(Output tensor) const;

  static bool Implies(const Conditions& known, const Conditions& wanted);
  static Conditions Both(const Conditions& a, const Conditions& b);

 private:
  class LoopForms;

  void Find(const PlanGraph& graph, LoopForms* loops);
  Conditions OfMerge(const Node& merge);
  int NewCondition() { return 2 * count_++; }

  std::vector<Conditions> conditions_;
  // For each Switch, the condition that its predicate is false. The next number is that it is true.
  std::vector<int> predicates_;
  int count_ = 0;
};

}  // namespace sluice::internal
