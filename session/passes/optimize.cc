#include "session/passes/passes.h"

namespace sluice::internal {

void Optimize(PlanGraph& graph) {
  // What was inferred when the graph was built may rest on tensors that are now fed.
  graph.Infer();
  DropGradientGates(graph);
  ForwardIdentities(graph);
  EnterUnchangedVariablesOnce(graph);
  FoldConstants(graph);
  FreeConstants(graph);
  MergeCommonSubexpressions(graph);
  FoldTransposes(graph);
  FoldPadding(graph);
  SplitRecurrentProducts(graph);
  SumProducts(graph);
  FuseEpilogues(graph);
  FoldConstants(graph);
  ChainDepthwise(graph);
  FuseElementwise(graph);
  LowerAccumulateN(graph);
}

}  // namespace sluice::internal
