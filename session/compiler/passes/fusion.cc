#include "session/compiler/passes/fusion.h"

#include <algorithm>

namespace sluice::internal {

namespace {

NodeSet FollowersOfWrites(const PlanGraph& graph, const Consumers& consumers) {
  if (!graph.Has([](const OpDef& op) { return op.writes_variables; })) return NodeSet(graph.nodes());
  const auto writes = [](const Node& node) { return node.def->writes_variables; };
  return Downstream(consumers, NodesWhere(consumers.nodes(), writes), [](const Consumers::Use&) { return true; });
}

NodeSet ViewsOfReferences(const PlanGraph& graph, const Consumers& consumers) {
  if (!graph.Has([](const OpDef& op) { return !op.outputs.empty() && op.outputs[0].is_ref; }))
    return NodeSet(graph.nodes());
  const auto is_reference = [](const Node& node) { return !node.outputs.empty() && node.outputs[0].is_ref; };
  return Downstream(consumers, NodesWhere(consumers.nodes(), is_reference), [](const Consumers::Use& use) {
    return !use.is_control() && (use.node->def->view || use.node->flow != Flow::kNone);
  });
}

}  // namespace

Fusibility::Fusibility(const PlanGraph& graph, Devices devices)
    : consumers_(graph.nodes()),
      devices_(devices),
      follows_a_write_(FollowersOfWrites(graph, consumers_)),
      views_a_variable_(ViewsOfReferences(graph, consumers_)) {}

bool Fusibility::CanDelay(const Node& producer, const Node& consumer) const {
  // A reference variable changes under its readers, so a read must not move past a write.
  const auto may_change = [&](Output input) { return ViewsAVariable(input); };
  return producer.device == consumer.device && (devices_ == Devices::kAll || IsOnCpu(consumer)) &&
         !(follows_a_write_.Contains(consumer) && std::ranges::any_of(producer.inputs, may_change));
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

std::optional<float> NumberIn(Output tensor) {
  const Tensor* value = BareConstant(tensor);
  if (!value || value->rank() != 0 || value->dtype() != DType::kFloat) return std::nullopt;
  return value->scalar<float>();
}

std::optional<Activation> ActivationDoneBy(const Node& node) {
  if (node.op == "Relu") return Activation{.floor = 0};
  if (node.op == "Relu6") return Activation{.floor = 0, .ceiling = 6};
  if (node.op == "LeakyRelu") return Activation{.negative_slope = node.attrs.Get<float>("alpha")};
  if (node.op == "_Swish") return Activation{.gate = Gate::kSwish};
  if (node.op == "_HardSwish") return Activation{.gate = Gate::kHardSwish};
  if (node.op == "_TanhGelu") return Activation{.gate = Gate::kTanhGelu};
  if (node.op == "_Gelu") return Activation{.gate = Gate::kGelu};
  return std::nullopt;
}

Activation ActivationOf(const Node& node) {
  return ActivationFrom(node.attrs.GetOr("activation", std::vector<float>()));
}

void TakeOver(Node& node, const Node& absorbed) {
  node.control_inputs.insert(node.control_inputs.end(), absorbed.control_inputs.begin(), absorbed.control_inputs.end());
  // The limit keeps a long chain of nodes that take each other over from costing its square.
  constexpr size_t kMostParts = 128;
  const auto note = [&](const std::string& name) {
    if (node.parts.size() < kMostParts && std::ranges::count(node.parts, name) == 0) node.parts.push_back(name);
  };
  note(node.name);
  note(absorbed.name);
  std::ranges::for_each(absorbed.parts, note);
}

Attrs Without(Attrs attrs, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attrs.Erase(name);
  return attrs;
}

}  // namespace sluice::internal
