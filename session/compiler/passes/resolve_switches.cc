// Takes out a branch whose predicate is known, as `is_training` often is, so that the other passes see across it.
#include <algorithm>

#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// Which output of a Switch its data goes to, if that is known.
std::optional<int> TakenSide(const Node& node) {
  const TensorInfo& predicate = InfoOf(node.inputs[1]);
  if (!predicate.value || predicate.value.rank() != 0 || predicate.value.dtype() != DType::kBool) return {};
  return predicate.value.scalar<bool>() ? 1 : 0;
}

// The tensors that are dead in every run.
class NeverLive {
 public:
  explicit NeverLive(const PlanGraph& graph) : nodes_(graph.size()) {
    for (const auto& node : graph.nodes()) nodes_[node->id] = IsDead(*node);
  }

  bool Contains(Operation op) const { return nodes_[op.id()]; }
  bool Contains(Output tensor) const {
    const Node& node = NodeOf(tensor);
    return nodes_[node.id] || (node.flow == Flow::kSwitch && TakenSide(node) == 1 - tensor.index());
  }

 private:
  // A loop variable is never found dead, since its back edge comes later in the order and may yet be live.
  bool IsDead(const Node& node) const {
    const auto is_dead = [&](auto input) { return Contains(input); };
    if (node.flow == Flow::kControlTrigger) return false;
    if (node.flow == Flow::kMerge) return std::ranges::all_of(node.inputs, is_dead);
    return std::ranges::any_of(node.inputs, is_dead) || std::ranges::any_of(node.control_inputs, is_dead);
  }

  std::vector<bool> nodes_;
};

}  // namespace

// A dead node that is still fetched, or waited for, keeps its Switch and so fails or is skipped as before.
bool ResolveSwitches(PlanGraph& graph) {
  const auto is_known = [](const auto& node) { return node->flow == Flow::kSwitch && TakenSide(*node); };
  if (std::ranges::none_of(graph.nodes(), is_known)) return false;
  const NeverLive never_live(graph);
  const Consumers consumers(graph.nodes());
  bool changed = false;
  for (const auto& node : graph.nodes()) {
    if (never_live.Contains(Operation(node.get()))) graph.ForgetEffects(*node);
    if (node->op != "Merge" || std::ranges::any_of(node->inputs, IsBackEdge) || !node->control_inputs.empty()) continue;
    std::vector<Output> live = node->inputs;
    std::erase_if(live, [&](Output input) { return never_live.Contains(input); });
    if (live.size() != 1 || std::ranges::count(consumers.Of(*node), 1, &Consumers::Use::output)) continue;
    PlanGraph::Rewrite(*node, "Identity", live);
    changed = true;
  }
  for (int id = 0, count = graph.size(); id < count; ++id) {
    const Node& node = *graph.nodes()[id];
    const std::optional<int> side = node.flow == Flow::kSwitch ? TakenSide(node) : std::nullopt;
    if (!side || !std::ranges::count(consumers.Of(node), *side, &Consumers::Use::output)) continue;
    Node& taken = graph.Add(node, node.outputs[0].is_ref ? "RefIdentity" : "Identity", {node.inputs[0]});
    taken.control_inputs = node.control_inputs;
    const Output predicate = node.inputs[1];
    if (!BareConstant(predicate)) taken.control_inputs.emplace_back(&graph.Add(node, "Identity", {predicate}));
    graph.Replace(node.output(*side), taken.output());
    changed = true;
  }
  graph.Tidy();
  if (changed) graph.Infer();
  return changed;
}

}  // namespace sluice::internal
