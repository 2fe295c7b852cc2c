// TensorFlow 2 hands a loop its weights and inputs as loop variables that each iteration passes on.
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A loop variable in the usual form: entered, merged, switched on the loop's condition, and handed back.
struct LoopVariable {
  Node* merge;
  const Node *enter, *condition;
  bool unchanged;
};

std::optional<LoopVariable> AsLoopVariable(const Consumers& consumers, Node& merge) {
  if (merge.op != "Merge" || merge.inputs.size() != 2 || !merge.control_inputs.empty()) return {};
  const int back = IsBackEdge(merge.inputs[1]);
  const Node &enter = NodeOf(merge.inputs[1 - back]), &next = NodeOf(merge.inputs[back]);
  if (enter.op != "Enter" || enter.attrs.Get<bool>("is_constant") || next.op != "NextIteration") return {};
  std::optional<LoopVariable> variable;
  for (const Consumers::Use& use : consumers.Of(merge)) {
    if (use.output == 1) return {};
    if (use.input != 0 || use.node->op != "Switch" || NodeOf(use.node->inputs[1]).flow != Flow::kLoopCond) continue;
    const bool unchanged = next.inputs[0] == use.node->output(1) && next.control_inputs.empty() &&
                           use.node->control_inputs.empty() && !InfoOf(enter.inputs[0]).is_ref;
    variable = {&merge, &enter, &NodeOf(use.node->inputs[1]), unchanged};
  }
  return variable;
}

}  // namespace

void EnterUnchangedVariablesOnce(PlanGraph& graph) {
  const Consumers consumers(graph.nodes());
  std::vector<LoopVariable> variables;
  std::vector<bool> goes_round(graph.size());  // By condition: whether another variable will keep the loop going.
  for (const auto& node : graph.nodes()) {
    const std::optional<LoopVariable> variable = AsLoopVariable(consumers, *node);
    if (!variable) continue;
    if (variable->unchanged) {
      variables.push_back(*variable);
    } else {
      goes_round[variable->condition->id] = true;
    }
  }
  bool changed = false;
  for (const auto& [merge, enter, condition, unchanged] : variables) {
    if (!goes_round[condition->id]) continue;
    Node& invariant = graph.Add(*enter, "Enter", enter->inputs, Attrs(enter->attrs).Set("is_constant", true));
    invariant.control_inputs = enter->control_inputs;
    graph.Replace(merge->output(), invariant.output());
    graph.ReplaceControl(*merge, Operation(&invariant));
    changed = true;
  }
  if (!changed) return;
  graph.Tidy();
  graph.Infer();
}

}  // namespace sluice::internal
