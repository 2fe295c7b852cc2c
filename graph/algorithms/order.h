#pragma once

#include "graph/ir/node.h"

namespace sluice::internal {

// Whether `input` is a back edge of `node`. Neither need be bound.
bool ClosesALoop(const Node& node, Output input);

// Puts each node after its inputs, back edges aside, and otherwise keeps their order. Sets each id to the new index.
// The nodes belong to no Graph, and inputs that do are passed over. Throws kInvalidArgument for any other cycle.
void SortInputsFirst(std::vector<std::unique_ptr<Node>>& nodes);

}  // namespace sluice::internal
