// Passes that drop control edges which order no effect and carry no deadness.
#include <algorithm>

#include "session/compiler/analysis/effect_order.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {

// A gate also keeps a weight from being updated while another gradient still reads it. The schedule sees to that.
void DropGradientGates(PlanGraph& graph) {
  if (!graph.HasAnyOf({"NoOp"})) return;
  const EffectOrder effects(graph);
  const Liveness liveness(graph);
  graph.ForEach([&](Node& node) {
    if (node.op != "Identity" || InfoOf(node.inputs[0]).is_ref) return;
    std::erase_if(node.control_inputs, [&](Operation input) {
      const Node& gate = NodeOf(input);
      return gate.op == "NoOp" && effects.IsImplied(gate, node.inputs) &&
             std::ranges::binary_search(gate.control_inputs, node.inputs[0].op().id(), {}, &Operation::id) &&
             Liveness::Implies(liveness.Of(node.inputs[0]), liveness.Of(gate));
    });
  });
}

void FreeConstants(PlanGraph& graph) {
  if (!graph.has_control_edges()) return;
  const EffectOrder effects(graph);
  const Liveness liveness(graph);
  std::vector<Output> freed(graph.size());
  const auto is_guarded = [](Output input) { return ConstantValue(input) && !NodeOf(input).control_inputs.empty(); };
  graph.ForEach([&](Node& node) {
    // A stateful node may count on the order that its constant's control inputs give it.
    if (node.flow == Flow::kMerge || node.def->writes_variables || std::ranges::none_of(node.inputs, is_guarded))
      return;
    Liveness::Conditions known;
    std::vector<Output> others;
    for (const Output input : node.inputs) {
      if (is_guarded(input)) continue;
      known = Liveness::Both(known, liveness.Of(input));
      others.push_back(input);
    }
    for (Output& input : node.inputs) {
      if (!is_guarded(input)) continue;
      const Node& constant = NodeOf(input);
      const auto is_stateful = [](Operation op) { return NodeOf(op).def->stateful && op.type() != "_Feed"; };
      if (!effects.IsImplied(constant, others) || std::ranges::any_of(constant.control_inputs, is_stateful) ||
          !Liveness::Implies(known, liveness.Of(constant))) {
        known = Liveness::Both(known, liveness.Of(constant));
        continue;
      }
      if (!freed[constant.id]) freed[constant.id] = graph.AddConstant(constant, *ConstantValue(input));
      input = freed[constant.id];
    }
  });
}

}  // namespace sluice::internal
