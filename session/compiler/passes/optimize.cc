#include "session/compiler/passes/passes.h"

namespace sluice::internal {

void Optimize(PlanGraph& graph) {
  // What was inferred when the graph was built may rest on tensors that are now fed.
  graph.Infer();
  DropGradientGates(graph);
  ForwardIdentities(graph);
  EnterUnchangedVariablesOnce(graph);
  InferStoredShapes(graph);
  FoldConstants(graph);
  FreeConstants(graph);
  // Each round settles the branches whose predicates the last one showed.
  for (int round = 0; round < 3 && ResolveSwitches(graph); ++round) {
    ForwardIdentities(graph);
    FoldConstants(graph);
    FreeConstants(graph);
  }
  MoveChannelsLast(graph);
  Simplify(graph);
  ForwardIdentities(graph);
  MergeCommonSubexpressions(graph);
  FuseAttention(graph);
  FoldTransposes(graph);
  FoldPadding(graph);
  FoldDilation(graph);
  SplitRecurrentProducts(graph);
  MultiplyPiecesInTurn(graph);
  SumProducts(graph);
  FuseEpilogues(graph);
  FoldConstants(graph);
  ChainDepthwise(graph);
  ConcatInPlace(graph);
  FuseElementwise(graph);
  LowerAccumulateN(graph);
}

}  // namespace sluice::internal
