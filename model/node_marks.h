// A GraphDef has no collections. So an export notes on the nodes themselves what training would get wrong without them:
// which variables don't learn, which tensors no gradient passes, and which updates run beside a step.
#pragma once

#include "sluice/graph.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {

// `message` holds `graph`, or what an export has kept of it.
void WriteMarks(const Graph& graph, proto::GraphDef& message);
void ReadMarks(Graph& graph);

}  // namespace sluice::internal
