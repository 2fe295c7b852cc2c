#include "session/compiler/placement/colocation.h"

#include <numeric>

namespace sluice::internal {

Groups::Groups(int size) : parents_(size) { std::iota(parents_.begin(), parents_.end(), 0); }

int Groups::Of(const Node& node) {
  int id = node.id;
  while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
  return id;
}

bool IsHandleInput(const Node& node, int i) {
  const TensorInfo& info = InfoOf(node.inputs[i]);
  return StorageType(info.dtype) == DType::kResource || (info.is_ref && node.input_arg(i).is_ref);
}

Groups FindTies(const PlanGraph& graph) {
  Groups ties(graph.size());
  for (const auto& node : graph.nodes()) {
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (IsHandleInput(*node, i) || IsBackEdge(node->inputs[i])) ties.Join(*node, NodeOf(node->inputs[i]));
    }
  }
  return ties;
}

Groups Colocate(const PlanGraph& graph, Groups ties) {
  std::unordered_map<std::string_view, const Node*> members;
  for (const auto& node : graph.nodes()) {
    for (const std::string_view name : ColocatedNames(*node))
      ties.Join(*node, *members.emplace(name, node.get()).first->second);
  }
  if (members.empty()) return ties;
  for (const auto& node : graph.nodes()) {
    if (const auto member = members.find(node->name); member != members.end()) ties.Join(*node, *member->second);
  }
  return ties;
}

std::vector<std::string_view> ColocatedNames(const Node& node) {
  std::vector<std::string_view> names;
  if (const AttrValue* groups = node.attrs.Find("_class"); groups && groups->is<std::vector<std::string>>()) {
    for (const std::string_view group : groups->get<std::vector<std::string>>()) {
      if (group.starts_with("loc:@")) names.push_back(group.substr(5));
    }
  }
  return names;
}

}  // namespace sluice::internal
