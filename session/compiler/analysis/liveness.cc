#include "session/compiler/analysis/liveness.h"

#include <algorithm>

namespace sluice::internal {
namespace {

// Longer sets give way to one new condition, which says less but keeps the analysis linear.
constexpr size_t kMostConditions = 32;

}  // namespace

Liveness::Liveness(const PlanGraph& graph) : conditions_(graph.size()), predicates_(graph.size()) {
  std::unordered_map<Output, int, HandleHash> predicates;
  std::map<std::string, int> frames;
  const auto condition_for = [&](auto& known, const auto& key) {
    const auto [entry, is_new] = known.try_emplace(key);
    if (is_new) entry->second = NewCondition();
    return entry->second;
  };
  for (const auto& node : graph.nodes()) {
    Conditions& conditions = conditions_[node->id];
    if (node->flow == Flow::kMerge) {
      conditions = OfMerge(*node);
      continue;
    }
    for (const Output input : node->inputs) conditions = Both(conditions, Of(input));
    for (const Operation input : node->control_inputs) conditions = Both(conditions, Of(NodeOf(input)));
    const bool invariant = EntersInvariant(*node);
    // Being in a frame counts as a condition, so that no node loses the edge that puts it there.
    if (invariant) conditions = Both(conditions, {condition_for(frames, node->attrs.Get<std::string>("frame_name"))});
    if (node->flow == Flow::kSwitch) {
      const bool stable = !InfoOf(node->inputs[1]).is_ref && !NodeOf(node->inputs[1]).def->view;
      predicates_[node->id] = stable ? condition_for(predicates, node->inputs[1]) : NewCondition();
    }
    const bool opaque =
        node->flow == Flow::kExit || node->flow == Flow::kControlTrigger || (node->flow == Flow::kEnter && !invariant);
    if (opaque || conditions.size() > kMostConditions) conditions = {NewCondition()};
  }
}

Liveness::Conditions Liveness::Of(Output tensor) const {
  const Node& node = NodeOf(tensor);
  return node.flow == Flow::kSwitch ? Both(Of(node), {predicates_[node.id] + tensor.index()}) : Of(node);
}

Liveness::Conditions Liveness::OfMerge(const Node& merge) {
  if (merge.inputs.size() == 2 && std::ranges::none_of(merge.inputs, IsBackEdge)) {
    // The two sides of one branch differ in one condition, and one of them is live whenever the rest hold.
    const Conditions a = Of(merge.inputs[0]), b = Of(merge.inputs[1]);
    Conditions differing, common;
    std::ranges::set_symmetric_difference(a, b, std::back_inserter(differing));
    std::ranges::set_intersection(a, b, std::back_inserter(common));
    if (differing.size() == 2 && (differing[0] ^ 1) == differing[1] && a.size() == b.size()) return common;
  }
  return {NewCondition()};
}

bool Liveness::Implies(const Conditions& known, const Conditions& wanted) {
  return std::ranges::includes(known, wanted);
}

Liveness::Conditions Liveness::Both(const Conditions& a, const Conditions& b) {
  Conditions both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

}  // namespace sluice::internal
