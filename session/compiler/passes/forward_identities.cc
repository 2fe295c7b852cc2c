// Has the readers of an Identity read its input, where it orders nothing and copies nothing.
#include "session/compiler/passes/passes.h"

namespace sluice::internal {

void ForwardIdentities(PlanGraph& graph) {
  if (!graph.HasAnyOf({"Identity"})) return;
  graph.ForEach([&](Node& node) {
    if (node.op != "Identity" || !node.control_inputs.empty()) return;
    const Output input = node.inputs[0];
    const Node& source = NodeOf(input);
    // Reading a reference, and moving to another device, are real work.
    if (InfoOf(input).is_ref || source.device != node.device || source.flow == Flow::kNextIteration) return;
    graph.Replace(node.output(), input);
    // A Switch is live when either of its outputs is, so it can't stand for one of them.
    if (source.flow != Flow::kSwitch) graph.ReplaceControl(node, input);
  });
}

}  // namespace sluice::internal
