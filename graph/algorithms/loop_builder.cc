#include "graph/algorithms/loop_builder.h"

namespace sluice::internal {

LoopBuilder::Variable LoopBuilder::Enter(Output initial) {
  return {.merge = AddMerge(AddEnter(initial, /*is_constant=*/false))};
}

void LoopBuilder::SetCondition(Output keep_going) { condition_ = Add("LoopCond", {keep_going}, {}).output(); }

void LoopBuilder::Split(Variable& variable) {
  const Operation fork = Add("Switch", {variable.merge, condition_}, {});
  variable.result = Add("Exit", {{fork, 0}}, {}).output();
  variable.value = Add("Identity", {{fork, 1}}, {}).output();
}

void LoopBuilder::Close(const Variable& variable, Output next, std::vector<Operation> after) {
  SetBackEdge(variable.merge, Add("NextIteration", {next}, std::move(after)).output());
}

GraphLoop::GraphLoop(GraphImpl& graph, Region* parent, std::string prefix) : graph_(graph), prefix_(std::move(prefix)) {
  std::string name = prefix_ + "while_context";
  while (graph.regions.HasLoop(name)) name += '_';
  frame_ = graph.regions.Loop(parent, name);
}

GraphLoop::GraphLoop(GraphImpl& graph, Output loop_cond, std::string prefix)
    : LoopBuilder(loop_cond), graph_(graph), prefix_(std::move(prefix)), frame_(NodeOf(loop_cond).region) {}

LoopBuilder::Variable GraphLoop::Enter(Output initial, const PartialShape& invariant, std::vector<Operation> after) {
  // The loop must start only when its parent is live, and from a value, not a reference.
  Region* parent = frame_->parent;
  if (!after.empty() || InfoOf(initial).is_ref || graph_.regions.Of(initial) != parent) {
    initial = AddIn(parent, "Identity", initial, std::move(after)).output();
  }
  const Variable variable = LoopBuilder::Enter(initial);
  graph_.SetShape(variable.merge, invariant);
  if (!frame_->pivot) frame_->pivot = variable.merge;
  return variable;
}

Output GraphLoop::AddEnter(Output tensor, bool is_constant) {
  return internal::AddEnter(graph_, frame_, tensor, is_constant);
}

Output GraphLoop::AddMerge(Output entered) { return AddFlow(graph_, "Merge", prefix_, {entered, entered}).output(); }

Operation GraphLoop::Add(std::string_view op, std::vector<Output> inputs, std::vector<Operation> after) {
  if (op == "LoopCond") return AddIn(frame_, op, inputs[0]);
  if (op == "Identity") {
    const Operation value = AddIn(body(), op, inputs[0]);
    if (!body()->pivot) body()->pivot = value;
    return value;
  }
  // What goes round must be a value, and must be made anew in each iteration.
  if (op == "NextIteration" && (InfoOf(inputs[0]).is_ref || graph_.regions.Of(inputs[0]) != body())) {
    inputs[0] = AddIn(body(), "Identity", inputs[0]).output();
  }
  return AddFlow(graph_, op, prefix_, std::move(inputs), {}, std::move(after));
}

Operation GraphLoop::AddIn(Region* region, std::string_view op, Output input, std::vector<Operation> after) {
  Node node{.name = graph_.node_names.Unique(StrCat(prefix_, op)),
            .op = std::string(op),
            .inputs = {input},
            .control_inputs = std::move(after)};
  PlaceIn(graph_, region, node);
  return graph_.Add(std::move(node));
}

}  // namespace sluice::internal
