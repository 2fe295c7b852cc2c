// Ops that only the optimiser adds to a graph.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterAttention(OpRegistry& registry);
void RegisterAttentionGradient(OpRegistry& registry);
void RegisterScoresShape(OpRegistry& registry);
void RegisterDepthwiseChain(OpRegistry& registry);
void RegisterElementProgram(OpRegistry& registry);
void RegisterProductSum(OpRegistry& registry);
void RegisterProjectEachImage(OpRegistry& registry);
void RegisterRows(OpRegistry& registry);

}  // namespace sluice::internal
