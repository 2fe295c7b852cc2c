#pragma once

#include "gradients/engine/tape.h"
#include "sluice/gradients.h"

namespace sluice::internal {

// The gradient terms that each forward tensor has been given so far.
class Terms {
 public:
  Terms(Scope scope, Tape& tape, const GradientOptions& options);

  // `term` counts only when `region` is live. That is the tensor's mirror, or a branch within it.
  void Add(Output tensor, const Gradient& term, Region* region);
  // Hands the terms of `from` to `to` as they are, for a node that only carries a value into a region.
  void PassOn(Output from, Output to);
  // The sum, in the tensor's mirror, once every consumer has added its term. Null if there are none.
  Gradient Total(Output tensor);

  // Where to add the nodes that are about `op`.
  Scope ScopeFor(Operation op) const;

 private:
  struct Term {
    Gradient gradient;
    Region* region;
  };

  Gradient SumIn(Region* region, Output tensor, const std::vector<Term>& terms);
  Gradient JoinBranches(Region* if_false, Output tensor, Gradient no, Gradient yes);

  Scope scope_;
  GraphImpl& graph_;
  Tape& tape_;
  const GradientOptions& options_;
  std::unordered_map<Output, std::vector<Term>, HandleHash> terms_;
};

}  // namespace sluice::internal
