// Replaces each stateless node by an earlier one with the same op, attributes, inputs and device. Inputs are replaced
// first, so whole repeated expressions merge in one pass.
#include <algorithm>
#include <unordered_set>

#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// Weights are hardly ever equal, so their first bytes tell them apart, and spare a pass over the whole model.
constexpr size_t kFirstBytes = 64;

size_t HashOf(const Tensor& value, size_t most_bytes) {
  if (value.dtype() != DType::kString) {
    const std::string_view bytes(static_cast<const char*>(value.data()), std::min(value.byte_size(), most_bytes));
    return value.size() * 31 + std::hash<std::string_view>()(bytes);
  }
  size_t hash = 0;
  for (const String& text : value.values<String>()) hash = hash * 31 + std::hash<std::string_view>()(text);
  return hash;
}

// Masks and one-hot rows may begin alike. Only such constants are hashed whole.
std::vector<size_t> HashConstants(const PlanGraph& graph) {
  std::vector<size_t> hashes(graph.size());
  std::unordered_map<size_t, int> counts;
  const std::vector<const Node*> constants =
      NodesWhere(graph.nodes(), [](const Node& node) { return node.op == "Const"; });
  for (const Node* node : constants) {
    hashes[node->id] = HashOf(*ConstantValue(node->output()), kFirstBytes);
    ++counts[hashes[node->id]];
  }
  for (const Node* node : constants) {
    if (counts[hashes[node->id]] > 1) hashes[node->id] = HashOf(*ConstantValue(node->output()), SIZE_MAX);
  }
  return hashes;
}

// Of the kinds that tell apart many nodes with the same inputs, such as a frame's name or a slice's mask.
size_t HashOf(const AttrValue& value) {
  if (value.is<std::string>()) return std::hash<std::string>()(value.get<std::string>());
  if (value.is<float>()) return std::hash<float>()(value.get<float>());
  return value.is<int64_t>() ? value.get<int64_t>() : 0;
}

struct SameComputation {
  size_t operator()(const Node* node) const {
    size_t hash = std::hash<const void*>()(node->def);
    for (const Output input : node->inputs) hash = hash * 31 + HandleHash()(input);
    for (const Operation input : node->control_inputs) hash = hash * 31 + HandleHash()(input);
    for (const AttrDef& attr : node->def->attrs) hash = hash * 31 + HashOf(*node->attrs.Find(attr.name));
    return hash * 31 + (*constant_hashes)[node->id];
  }

  bool operator()(const Node* a, const Node* b) const {
    const auto same_attr = [&](const AttrDef& attr) { return *a->attrs.Find(attr.name) == *b->attrs.Find(attr.name); };
    return a->def == b->def && a->inputs == b->inputs && a->control_inputs == b->control_inputs &&
           a->device == b->device && std::ranges::all_of(a->def->attrs, same_attr);
  }

  const std::vector<size_t>* constant_hashes;
};

}  // namespace

// Two such nodes are ordered alike against every write, so this holds for readers of variables too.
void MergeCommonSubexpressions(PlanGraph& graph) {
  const std::vector<size_t> constant_hashes = HashConstants(graph);
  const SameComputation same{&constant_hashes};
  std::unordered_set<const Node*, SameComputation, SameComputation> seen(graph.size(), same, same);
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
