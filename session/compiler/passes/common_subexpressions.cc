// Replaces each stateless node by an earlier one with the same op, attributes, inputs and device. Inputs are replaced
// first, so whole repeated expressions merge in one pass.
#include <algorithm>
#include <unordered_set>

#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// Weights are hardly ever equal, so their first bytes tell them apart.
constexpr size_t kHashedBytes = 64;

struct SameComputation {
  size_t operator()(const Node* node) const {
    size_t hash = std::hash<const void*>()(node->def);
    for (const Output input : node->inputs) hash = hash * 31 + HandleHash()(input);
    for (const Operation input : node->control_inputs) hash = hash * 31 + HandleHash()(input);
    if (node->flow == Flow::kEnter) hash += std::hash<std::string>()(node->attrs.Get<std::string>("frame_name"));
    if (const Tensor* value = node->op == "Const" ? ConstantValue(node->output()) : nullptr) {
      const std::string_view bytes(static_cast<const char*>(value->data()), std::min(value->byte_size(), kHashedBytes));
      hash = (hash * 31 + value->size()) * 31 + std::hash<std::string_view>()(bytes);
    }
    return hash;
  }

  bool operator()(const Node* a, const Node* b) const {
    const auto same_attr = [&](const AttrDef& attr) { return *a->attrs.Find(attr.name) == *b->attrs.Find(attr.name); };
    return a->def == b->def && a->inputs == b->inputs && a->control_inputs == b->control_inputs &&
           a->device == b->device && std::ranges::all_of(a->def->attrs, same_attr);
  }
};

}  // namespace

// Two such nodes are ordered alike against every write, so this holds for readers of variables too.
void MergeCommonSubexpressions(PlanGraph& graph) {
  std::unordered_set<const Node*, SameComputation, SameComputation> seen;
  graph.ForEach([&](Node& node) {
    const bool is_plain_flow = node.flow == Flow::kNone || node.flow == Flow::kSwitch || EntersInvariant(node);
    if (node.def->stateful || !is_plain_flow) return;
    const auto [first, is_new] = seen.insert(&node);
    if (is_new) return;
    for (int i = 0; i < std::ssize(node.outputs); ++i) graph.Replace(node.output(i), (*first)->output(i));
    graph.ReplaceControl(node, Operation(*first));
  });
}

}  // namespace sluice::internal
