// A tensor whose shape is asked for has to exist. So programs take in more if an earlier tensor of that shape is asked.
#include <algorithm>

#include "session/compiler/analysis/effect_order.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/analysis/symbolic_sizes.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

constexpr int kFurthest = 12;

bool MeasuresAnElementwiseResult(const Node& node) {
  return node.def->reads_only_shapes && node.inputs.size() == 1 && NodeOf(node.inputs[0]).Is(Trait::kElementwise);
}

}  // namespace

void MeasureEarlier(PlanGraph& graph) {
  if (!graph.Has([](const OpDef& op) { return op.reads_only_shapes; })) return;
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return MeasuresAnElementwiseResult(*node); })) return;
  const SymbolicSizes sizes(graph);
  const Fusibility fusibility(graph);
  const Liveness liveness(graph, Liveness::Loops::kFollowed);
  const EffectOrder effects(graph);
  graph.ForEach([&](Node& node) {
    if (!MeasuresAnElementwiseResult(node) || !sizes.ShapeOf(node.inputs[0])) return;
    const Output asked = node.inputs[0];
    const auto will_do = [&](Output other) {
      return other.dtype() == asked.dtype() && sizes.ShapeOf(other) == sizes.ShapeOf(asked) &&
             !fusibility.ViewsAVariable(other) && NodeOf(other).device == NodeOf(asked).device &&
             Liveness::Implies(liveness.Of(other), liveness.Of(asked)) && effects.IsImplied(NodeOf(asked), {&other, 1});
    };
    for (int step = 0; step < kFurthest && MeasuresAnElementwiseResult(node); ++step) {
      const std::vector<Output>& sources = NodeOf(node.inputs[0]).inputs;
      const auto earlier = std::ranges::find_if(sources, will_do);
      if (earlier == sources.end()) break;
      node.inputs[0] = *earlier;
    }
  });
}

}  // namespace sluice::internal
