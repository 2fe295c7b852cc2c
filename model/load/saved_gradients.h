// The custom gradients of a TensorFlow 2 SavedModel. Their functions are in the graph's library, but only its graph of
// objects says what they capture and which inputs their results belong to.
#pragma once

#include "sluice/graph.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {

// Tells `graph` of them, before the nodes of `meta` are imported into it. One that can't be made out is left out, so a
// gradient that needs it is refused.
void DeclareSavedGradients(const proto::MetaGraphDef& meta, Graph& graph);

}  // namespace sluice::internal
