// Which variable, TensorArray or stack each handle names, where that is plain to see in the graph.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Whether `node` hands on its first input as it is, in every iteration in which it runs.
bool ForwardsInput(const Node& node);

class Origins {
 public:
  explicit Origins(const PlanGraph& graph);

  // The node that makes the object behind a handle or a reference, or null. All nodes that name one variable give the
  // first of them, and the gradient of an array gives the array.
  const Node* Of(Output handle) const;
  // The same, if the object is a variable.
  const Node* VariableOf(Output handle) const;

 private:
  std::vector<const Node*> origins_;
};

}  // namespace sluice::internal
