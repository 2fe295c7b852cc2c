#include "session/compiler/passes/fusion.h"

#include <algorithm>

namespace sluice::internal {

Fusibility::Fusibility(const PlanGraph& graph, bool on_gpus)
    : consumers_(graph), on_gpus_(on_gpus), follows_a_write_(graph.size()), views_a_variable_(graph.size()) {
  // Marks the nodes that are `source`, and those downstream of one along the uses that `carries` accepts.
  const auto spread = [&](std::vector<bool>& marks, const auto& source, const auto& carries) {
    std::vector<const Node*> pending;
    for (const auto& node : graph.nodes()) {
      if (source(*node)) pending.push_back(node.get());
    }
    while (!pending.empty()) {
      const Node& node = *pending.back();
      pending.pop_back();
      if (marks[node.id]) continue;
      marks[node.id] = true;
      for (const Consumers::Use& use : consumers_.Of(node)) {
        if (carries(use)) pending.push_back(use.node);
      }
    }
  };
  spread(
      follows_a_write_, [](const Node& node) { return node.def->writes_variables; },
      [](const Consumers::Use&) { return true; });
  spread(
      views_a_variable_, [](const Node& node) { return !node.outputs.empty() && node.outputs[0].is_ref; },
      [](const Consumers::Use& use) {
        return use.input >= 0 && (use.node->def->view || use.node->flow != Flow::kNone);
      });
}

bool Fusibility::CanDelay(const Node& producer, const Node& consumer) const {
  // A reference variable changes under its readers, so a read must not move past a write.
  const auto may_change = [&](Output input) -> bool { return views_a_variable_[input.op().id()]; };
  return producer.device == consumer.device && (on_gpus_ || IsOnCpu(consumer)) &&
         !(follows_a_write_[consumer.id] && std::ranges::any_of(producer.inputs, may_change));
}

bool Fusibility::CanAbsorb(Output tensor, const Node& consumer) const {
  return consumers_.Only(tensor) && CanDelay(NodeOf(tensor), consumer);
}

bool IsPermutation(const Node& node) {
  std::optional<Dims> order = node.op == "Transpose" ? BareInts(node.inputs[1]) : std::nullopt;
  if (!order || order->size() != node.inputs[0].shape().rank() || node.inputs[1].shape().rank() != 1) return false;
  std::ranges::sort(*order);
  for (int i = 0; i < order->size(); ++i) {
    if ((*order)[i] != i) return false;
  }
  return true;
}

void InheritControlInputs(Node& node, const Node& absorbed) {
  node.control_inputs.insert(node.control_inputs.end(), absorbed.control_inputs.begin(), absorbed.control_inputs.end());
}

Attrs Without(Attrs attrs, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attrs.Erase(name);
  return attrs;
}

}  // namespace sluice::internal
