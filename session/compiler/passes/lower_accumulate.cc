// AccumulateNV2 would need all its terms at once. A chain of two-input steps needs one, and the schedule runs each step
// as soon as its term exists.
#include <algorithm>

#include "session/compiler/passes/passes.h"

namespace sluice::internal {

void LowerAccumulateN(PlanGraph& graph) {
  if (!graph.HasAnyOf({"AccumulateNV2"})) return;
  graph.ForEach([&](Node& node) {
    if (node.op != "AccumulateNV2") return;
    std::vector<Output> terms = node.inputs;
    std::ranges::stable_sort(terms, {}, [](Output term) { return term.op().id(); });
    const PartialShape shape = node.attrs.Get<PartialShape>("shape");
    Output sum = terms[0];
    for (const Output term : std::span(terms).subspan(1)) {
      Node& step = graph.Add(node, "_Accumulate", {sum, term});
      if (sum == terms[0]) step.control_inputs = node.control_inputs;
      sum = step.output();
    }
    PlanGraph::Rewrite(node, "EnsureShape", {sum}, {{"shape", shape}});
  });
}

}  // namespace sluice::internal
