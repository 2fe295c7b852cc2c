#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Copies the nodes that `request` needs, and adds its _Feed, _Fetch and _Targets nodes. Each id is the original's.
std::vector<std::unique_ptr<Node>> Prune(const Graph& graph, const Request& request);

}  // namespace sluice::internal
