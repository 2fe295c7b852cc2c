// Which rule differentiates a node: its op's, or the one that its author named in its place.
#pragma once

#include "graph/ir/node.h"
#include "sluice/gradients.h"

namespace sluice::internal {

// What the rule is registered as.
const std::string& RuleName(const Node& node);
// Whether the rule takes the node's outputs for constants.
bool HasNoGradient(const Node& node);
// Whether the rule may give input `i` a gradient.
bool MayReach(const Node& node, int i);
// Null if there is none.
GradientFn FindRule(const Node& node);
// Says why not, for each of `nodes` that has none.
Error MissingRules(const std::vector<const Node*>& nodes);

// `node` as the op whose rule it borrows, or nothing if it borrows none. Throws kInvalidArgument if it doesn't fit.
std::optional<Node> AsBorrowedOp(const Node& node);

}  // namespace sluice::internal
