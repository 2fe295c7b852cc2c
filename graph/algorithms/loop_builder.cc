#include "graph/algorithms/loop_builder.h"

namespace sluice::internal {

LoopBuilder::LoopBuilder(GraphImpl& graph, Region* parent, std::string prefix)
    : graph_(graph), prefix_(std::move(prefix)) {
  std::string name = prefix_ + "while_context";
  while (graph.regions.HasLoop(name)) name += '_';
  frame_ = graph.regions.Loop(parent, name);
}

LoopBuilder::LoopBuilder(GraphImpl& graph, Output loop_cond, std::string prefix)
    : graph_(graph), prefix_(std::move(prefix)), frame_(NodeOf(loop_cond).region), condition_(loop_cond) {}

Output LoopBuilder::IdentityIn(Region* region, Output tensor, std::vector<Operation> after) {
  Node node{.name = graph_.node_names.Unique(prefix_ + "Identity"),
            .op = "Identity",
            .inputs = {tensor},
            .control_inputs = std::move(after)};
  PlaceIn(graph_, region, node);
  return graph_.Add(std::move(node)).output();
}

LoopBuilder::Variable LoopBuilder::Enter(Output initial, const PartialShape& invariant, std::vector<Operation> after) {
  // The loop must start only when its parent is live, and from a value, not a reference.
  Region* parent = frame_->parent;
  if (!after.empty() || InfoOf(initial).is_ref || graph_.regions.Of(initial) != parent) {
    initial = IdentityIn(parent, initial, std::move(after));
  }
  const Output entered = AddEnter(graph_, frame_, initial, false);
  const Output merge = AddFlow(graph_, "Merge", prefix_, {entered, entered}).output();
  graph_.SetShape(merge, invariant);
  if (!frame_->pivot) frame_->pivot = merge;
  return {.merge = merge};
}

void LoopBuilder::SetCondition(Output keep_going) {
  Node node{.name = graph_.node_names.Unique(prefix_ + "LoopCond"), .op = "LoopCond", .inputs = {keep_going}};
  PlaceIn(graph_, frame_, node);
  condition_ = graph_.Add(std::move(node)).output();
}

void LoopBuilder::Split(Variable& variable) {
  const Operation fork = AddFlow(graph_, "Switch", prefix_, {variable.merge, condition_});
  variable.result = AddFlow(graph_, "Exit", prefix_, {fork.output(0)}).output();
  variable.value = IdentityIn(body(), fork.output(1));
  if (!body()->pivot) body()->pivot = variable.value;
}

void LoopBuilder::Close(const Variable& variable, Output next) {
  if (InfoOf(next).is_ref || graph_.regions.Of(next) != body()) next = IdentityIn(body(), next);
  graph_.SetBackEdge(variable.merge, AddFlow(graph_, "NextIteration", prefix_, {next}).output());
}

}  // namespace sluice::internal
