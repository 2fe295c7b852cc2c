#pragma once

#include "c_api/messages.h"

namespace sluice::internal {

// Imports nodes that may name those of `graph` as their inputs.
void Extend(const std::shared_ptr<Graph>& graph, proto::GraphDef&& message);

}  // namespace sluice::internal
