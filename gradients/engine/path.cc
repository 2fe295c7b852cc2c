#include "gradients/engine/path.h"

#include <algorithm>

#include "sluice/gradients.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

bool CanHaveGradient(Output tensor) {
  const DType dtype = InfoOf(tensor).dtype;
  return IsFloating(dtype) || IsComplex(dtype) || StorageType(dtype) == DType::kResource || dtype == DType::kInvalid;
}

bool IsStackPush(const Node& node) { return node.Is(Trait::kPushes); }

const Node* StackOf(const Node& push_or_pop) {
  const Node* source = &NodeOf(push_or_pop.inputs[0]);
  while (source->flow == Flow::kEnter || source->flow == Flow::kSwitch) source = &NodeOf(source->inputs[0]);
  return source;
}

}  // namespace

bool IsStackPop(const Node& node) { return node.Is(Trait::kPops); }

bool Path::Carries(const Node& node, int i) const {
  if (node.flow == Flow::kMerge && node.region->is_loop() && node.region->Contains(base_)) return false;
  return CanHaveGradient(node.inputs[i]);
}

Path::Tensors Path::FindDependents(const GraphImpl& graph, const std::vector<Output>& xs) const {
  // A value that is pushed comes back from a pop with no edge between them, and must not pass for a constant there.
  std::unordered_multimap<const Node*, const Node*> pops;
  for (const auto& node : graph.nodes) {
    if (IsStackPop(*node)) pops.emplace(StackOf(*node), node.get());
  }

  Tensors dependents;
  std::vector<const Node*> pending;
  const auto add = [&](Output tensor) {
    if (CanHaveGradient(tensor) && dependents.insert(tensor).second) pending.push_back(&NodeOf(tensor));
  };
  for (const Output x : xs) add(x);
  std::vector<bool> reached(graph.nodes.size());
  while (!pending.empty()) {
    const Node& source = *pending.back();
    pending.pop_back();
    for (const Node* node : ConsumersOf(source)) {
      if (reached[node->id] || std::ranges::none_of(node->inputs, [&](Output in) { return dependents.contains(in); }))
        continue;
      reached[node->id] = true;
      if (IsStackPush(*node)) {
        for (auto [pop, end] = pops.equal_range(StackOf(*node)); pop != end; ++pop) add(pop->second->output());
      }
      if (GradientRegistry::Global().HasNoGradient(node->op)) continue;
      for (int i = 0; i < std::ssize(node->outputs); ++i) add(node->output(i));
    }
  }
  return dependents;
}

Path::Path(const GraphImpl& graph, const Region* base, const std::vector<Output>& ys, const std::vector<Output>& xs,
           const std::vector<Output>& stops)
    : base_(base), consumers_(graph.nodes.size()), stops_(stops.begin(), stops.end()) {
  for (const auto& node : graph.nodes) {
    for (const Output input : node->inputs) consumers_[input.op().id()].push_back(node.get());
  }
  const Tensors dependents = FindDependents(graph, xs);

  std::vector<bool> taken(graph.nodes.size());
  for (std::vector<Output> pending = ys; !pending.empty();) {
    const Output tensor = pending.back();
    pending.pop_back();
    const Node& node = NodeOf(tensor);
    if (!dependents.contains(tensor) || !tensors_.insert(tensor).second || stops_.contains(tensor)) continue;
    if (taken[node.id] || GradientRegistry::Global().HasNoGradient(node.op)) continue;
    taken[node.id] = true;
    bool hands_on = IsStackPop(node);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!Carries(node, i) || !dependents.contains(node.inputs[i])) continue;
      pending.push_back(node.inputs[i]);
      hands_on = true;
    }
    if (hands_on) nodes_.push_back(&node);
  }
  std::ranges::sort(nodes_, {}, &Node::id);
}

}  // namespace sluice::internal
