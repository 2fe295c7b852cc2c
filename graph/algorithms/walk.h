#pragma once

#include <vector>

#include "sluice/graph.h"

namespace sluice::internal {

// The nodes that running `roots` needs, themselves included, when `fed` are given. In the order of their ids.
std::vector<Operation> Ancestors(const Graph& graph, std::vector<Operation> roots, const std::vector<Output>& fed = {});

// For each node's id, the nodes that read one of its outputs, once for each edge.
std::vector<std::vector<Operation>> Consumers(const Graph& graph);

}  // namespace sluice::internal
