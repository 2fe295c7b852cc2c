// The optimiser. No pass changes what a fetch, a feed or a stateful op observes.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

enum class GpuImages : uint8_t { kChannelsLast, kChannelsFirst };  // What a GPU's float32 convolutions want.

// Runs the passes below, on a placed graph. It leaves some of them out where they would multiply its memory.
void Optimize(PlanGraph& graph, GpuImages gpu_images = GpuImages::kChannelsLast);

// Drops the control edges with which Python's optimizers make each gradient of an op wait for the others.
void DropGradientGates(PlanGraph& graph);
void ForwardIdentities(PlanGraph& graph);
// Computes what follows from constants and known shapes.
void FoldConstants(PlanGraph& graph);
// Lets a node read a bare constant where the constant's control inputs tell it nothing new.
void FreeConstants(PlanGraph& graph);
void MergeCommonSubexpressions(PlanGraph& graph);
// Returns whether it changed anything.
bool ResolveSwitches(PlanGraph& graph);
// Leaves an Identity in place of each node that changes nothing.
void Simplify(PlanGraph& graph);
// These leave transposes that cancel, for Simplify. The second is for the nodes of GPUs.
void MoveChannelsLast(PlanGraph& graph);
void MoveChannelsFirst(PlanGraph& graph);
// Leaves sums over no axes, for Simplify.
void SimplifyShapes(PlanGraph& graph);
void FindActivations(PlanGraph& graph);
void InferStoredShapes(PlanGraph& graph);

// Turns a loop variable that every iteration passes on unchanged into an invariant.
void EnterUnchangedVariablesOnce(PlanGraph& graph);
// Does the same for a list that a loop pops, if all its elements are one value.
void ReadRepeatedElementsOnce(PlanGraph& graph);
// These two leave slices of constant weights, for FoldConstants.
void SplitRecurrentProducts(PlanGraph& graph);
void MultiplyPiecesInTurn(PlanGraph& graph);

void FoldTransposes(PlanGraph& graph);
void LowerDenseEinsums(PlanGraph& graph);
void SinkViews(PlanGraph& graph);
void FoldPadding(PlanGraph& graph);
void FoldDilation(PlanGraph& graph);
// The first calls the second.
void FuseAttention(PlanGraph& graph);
void FuseAttentionGradients(PlanGraph& graph);
void SumProducts(PlanGraph& graph);
// Leaves nodes that compute scales and biases, for FoldConstants.
void FuseEpilogues(PlanGraph& graph);
void ChainDepthwise(PlanGraph& graph);
void GateFilters(PlanGraph& graph);
void ConcatInPlace(PlanGraph& graph);
void MeasureEarlier(PlanGraph& graph);
void RepeatCheapSteps(PlanGraph& graph);
enum class Results : uint8_t { kOne, kSeveral };  // Of each program.
void FuseElementwise(PlanGraph& graph, Results results);

// Turns each AccumulateNV2 into a chain of _Accumulate steps, in the order that the terms are made.
// This one is no optimisation: every plan needs it.
void LowerAccumulateN(PlanGraph& graph);

}  // namespace sluice::internal
