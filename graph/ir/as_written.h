#pragma once

#include <vector>

#include "graph/ir/graph_impl.h"

namespace sluice::internal {

// The nodes that ExportGraphDef writes, in order. The caller holds the graph's mutex.
std::vector<const Node*> NodesAsWritten(const GraphImpl& graph, bool inline_every_call);

}  // namespace sluice::internal
