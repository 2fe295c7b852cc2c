#include "session/compiler/analysis/effect_order.h"

#include <algorithm>

#include "session/compiler/analysis/origins.h"

namespace sluice::internal {
namespace {

// Tells the nodes whose place in the order could be seen from the others.
class OrderedEffects {
 public:
  explicit OrderedEffects(const PlanGraph& graph) : origins_(graph) {
    for (const auto& node : graph.nodes()) {
      if (ForwardsInput(*node)) continue;
      for (const Output input : node->inputs) {
        if (const Node* object = origins_.Of(input)) last_users_[object] = node->id;
      }
      if (UsesAnObject(*node) && !origins_.Of(node->inputs[0])) last_unknown_user_ = node->id;
    }
  }

  bool Contains(const Node& node) const {
    if (node.def->effects.empty()) return false;
    if (UsesAnObject(node)) return HasALaterUser(node);
    if (node.def->effects != EffectSet{Effect::kReadsState}) return true;
    // A random op has a stream to itself, and the schedule puts a variable's readers before its writers.
    return !node.Is(Trait::kRandom) && (node.inputs.empty() || !origins_.VariableOf(node.inputs[0]));
  }

 private:
  static bool UsesAnObject(const Node& node) {
    constexpr EffectSet kBeyondTheRun = {Effect::kWritesState, Effect::kReports, Effect::kVisibleOutside,
                                         Effect::kMayBlock};
    const EffectSet effects = node.def->effects;
    return node.Is(Trait::kUsesRunState) && !node.inputs.empty() && !effects.empty() && !effects.HasAny(kBeyondTheRun);
  }

  // Ids are in order, so nothing that is downstream of an object's last user can touch the object.
  bool HasALaterUser(const Node& node) const {
    const Node* object = origins_.Of(node.inputs[0]);
    return !object || std::max(last_users_.at(object), last_unknown_user_) > node.id;
  }

  const Origins origins_;
  std::unordered_map<const Node*, int> last_users_;
  int last_unknown_user_ = -1;
};

}  // namespace

EffectOrder::EffectOrder(const PlanGraph& graph) : before_(graph.size()) {
  const OrderedEffects ordered(graph);
  size_t count = 0;
  for (const auto& node : graph.nodes()) {
    const Effects* before = nullptr;
    ForEachInput(*node, [&](const Node& input) {
      const Effects* of_input = before_[input.id];
      before = Union(before, of_input);
    });
    if (ordered.Contains(*node)) {
      const size_t bit = std::min(count++, kMostEffects - 1);
      if (!before || !before->test(bit)) before = &sets_.emplace_back(before ? *before : Effects()).set(bit);
    }
    before_[node->id] = before;
  }
}

const EffectOrder::Effects* EffectOrder::Union(const Effects* a, const Effects* b) {
  if (!a || a == b) return b;
  if (!b) return a;
  const Effects both = *a | *b;
  if (both == *a) return a;
  if (both == *b) return b;
  return &sets_.emplace_back(both);
}

bool EffectOrder::IsImplied(const Node& source, std::span<const Output> others) const {
  if (!before_[source.id]) return true;
  Effects left = *before_[source.id];
  if (left.test(kMostEffects - 1)) return false;
  for (const Output other : others) {
    // A Merge doesn't wait for all its inputs in TensorFlow, but it does here.
    if (const Effects* done = before_[other.op().id()]) left &= ~*done;
  }
  return left.none();
}

}  // namespace sluice::internal
