// TensorFlow 2 hands a loop its weights and inputs as loop variables that each iteration passes on, and hands the
// weights to the gradient's loop in a list, with a copy for each iteration.
#include "session/compiler/analysis/invariance.h"
#include "session/compiler/analysis/stores.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A loop variable in the usual form: entered, merged, switched on the loop's condition, and handed back.
struct LoopVariable {
  Node* merge;
  const Node *enter, *condition;
  bool unchanged;
  Output in_body, next;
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
    variable = {&merge, &enter, &NodeOf(use.node->inputs[1]), unchanged, use.node->output(1), next.inputs[0]};
  }
  return variable;
}

// The loop variable that is the list which `node` takes and hands on.
std::optional<LoopVariable> ListVariableOf(const Consumers& consumers, const Node& node) {
  const Node& branch = NodeOf(node.inputs[0]);
  if (branch.op != "Switch") return {};
  const std::optional<LoopVariable> list = AsLoopVariable(consumers, PlanGraph::Mutable(branch.inputs[0]));
  return list && list->in_body == node.inputs[0] && list->next == node.output() ? list : std::nullopt;
}

}  // namespace

void ReadRepeatedElementsOnce(PlanGraph& graph) {
  if (!graph.HasAnyOf({"TensorListPopBack"})) return;
  const std::vector<const Node*> pops =
      NodesWhere(graph.nodes(), [](const Node& node) { return node.op == "TensorListPopBack"; });
  const Consumers consumers(graph.nodes());
  const Frames frames(graph);
  const Invariance invariance(graph, frames);
  const Stores stores(graph);
  for (const Node* pop : pops) {
    const std::optional<Stores::Read> read = stores.ReadBy(*pop);
    const std::optional<LoopVariable> popped = ListVariableOf(consumers, *pop);
    if (!read || !popped || read->writes->size() != 1) continue;
    const Stores::Write& write = read->writes->front();
    if (write.by_rows || write.value.dtype() != DType::kFloat || !invariance.IsLoopInvariant(write.value)) continue;
    // The list must start empty, and so be filled by one execution of the loop.
    const Node& exit = NodeOf(popped->enter->inputs[0]);
    if (exit.op != "Exit" || NodeOf(exit.inputs[0]).op != "Switch") continue;
    const std::optional<LoopVariable> pushed =
        AsLoopVariable(consumers, PlanGraph::Mutable(exit.inputs[0].op().input(0)));
    if (!pushed || NodeOf(pushed->enter->inputs[0]).op != "EmptyTensorList" ||
        NodeOf(pushed->next).op != "TensorListPushBack" || NodeOf(pushed->next).inputs[0] != pushed->in_body) {
      continue;
    }
    const Node& enter = *popped->enter;
    Node& whole = graph.Add(enter, "Enter", enter.inputs, Attrs(enter.attrs).Set("is_constant", true));
    whole.control_inputs = enter.control_inputs;
    const Output in_body = graph.Add(*pop, "Switch", {whole.output(), popped->condition->output()}).output(1);
    Node& first = graph.Add(*pop, "TensorListGetItem",
                            {in_body, graph.AddConstant(*pop, Tensor::Scalar(0)), pop->inputs[1]}, pop->attrs);
    first.control_inputs = pop->control_inputs;
    graph.Replace(pop->output(1), first.output());
  }
  graph.Tidy();
}

void EnterUnchangedVariablesOnce(PlanGraph& graph) {
  if (!graph.HasAnyOf({"LoopCond"})) return;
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
  for (const auto& [merge, enter, condition, unchanged, in_body, next] : variables) {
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
