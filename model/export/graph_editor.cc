#include "model/export/graph_editor.h"

#include <algorithm>

#include "graph/ir/graph_def.h"

namespace sluice::internal {

GraphEditor::GraphEditor(proto::GraphDef& graph) : graph_(graph) {
  for (proto::NodeDef& node : *graph.mutable_node()) nodes_.emplace(node.name(), &node);
}

proto::NodeDef* GraphEditor::Find(const std::string& name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : found->second;
}

std::string GraphEditor::UniqueName(const std::string& name) const {
  std::string unique = name;
  for (int i = 1; Find(unique); ++i) unique = StrCat(name, "_", i);
  return unique;
}

std::string GraphEditor::UniquePrefix(const std::string& name) const {
  for (int i = 0;; ++i) {
    const std::string prefix = i == 0 ? name + "/" : StrCat(name, "_", i, "/");
    if (std::ranges::none_of(nodes_, [&](const auto& node) { return node.first.starts_with(prefix); })) return prefix;
  }
}

proto::NodeDef& GraphEditor::Add(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                                 const Attrs& attrs) {
  if (Find(name)) throw InvalidArgument("the graph has a node named '", name, "' already");
  proto::NodeDef& node = *graph_.add_node();
  node.set_name(name);
  Become(node, op, inputs, attrs);
  nodes_.emplace(name, &node);
  return node;
}

proto::NodeDef& GraphEditor::AddConst(const std::string& name, const Tensor& value) {
  return Add(name, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
}

void GraphEditor::Become(proto::NodeDef& node, const std::string& op, const std::vector<std::string>& inputs,
                         const Attrs& attrs) {
  std::vector<std::string> all = inputs;
  std::ranges::copy_if(node.input(), std::back_inserter(all), [](const auto& input) { return input.starts_with('^'); });
  node.set_op(op);
  node.mutable_input()->Assign(all.begin(), all.end());
  node.clear_attr();
  node.clear_experimental_type();
  for (const Attrs::Entry& attr : attrs) AttrToProto(attr.value, &(*node.mutable_attr())[attr.name]);
}

void GraphEditor::Keep(const std::unordered_set<std::string>& names) {
  std::erase_if(nodes_, [&](const auto& node) { return !names.contains(node.first); });
  auto& nodes = *graph_.mutable_node();
  int kept = 0;
  for (int i = 0; i < nodes.size(); ++i) {
    if (names.contains(nodes[i].name())) nodes.SwapElements(kept++, i);  // Swaps pointers, so ours stay good.
  }
  nodes.DeleteSubrange(kept, nodes.size() - kept);

  constexpr std::string_view kColocation = "loc:@";
  for (proto::NodeDef& node : nodes) {
    const auto found = node.mutable_attr()->find("_class");
    if (found == node.mutable_attr()->end()) continue;
    auto& places = *found->second.mutable_list()->mutable_s();
    const auto is_gone = [&](const std::string& place) {
      return place.starts_with(kColocation) && !names.contains(place.substr(kColocation.size()));
    };
    places.erase(std::remove_if(places.begin(), places.end(), is_gone), places.end());
    if (places.empty()) node.mutable_attr()->erase(found);
  }
}

void GraphEditor::DropUnusedLibrary() {
  std::unordered_set<std::string_view> functions;
  for (const proto::FunctionDef& function : graph_.library().function()) functions.insert(function.signature().name());
  const auto is_function = [](const auto& attr) {
    return attr.second.has_func() || attr.second.list().func_size() > 0;
  };
  for (const proto::NodeDef& node : graph_.node()) {
    if (functions.contains(node.op()) || std::any_of(node.attr().begin(), node.attr().end(), is_function)) return;
  }
  graph_.clear_library();
}

}  // namespace sluice::internal
