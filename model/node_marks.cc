#include "model/node_marks.h"

#include <unordered_map>

namespace sluice::internal {
namespace {

constexpr const char* kUntrainableAttr = "_untrainable";

// The attribute lists those of a node's outputs that are in the collection, with -1 for the node itself.
struct MarkedCollection {
  const char* name;
  const char* attr;
};
constexpr MarkedCollection kMarkedCollections[] = {{"stop_gradients", "_in_stop_gradients"},
                                                   {"update_ops", "_in_update_ops"}};

}  // namespace

void WriteMarks(const Graph& graph, proto::GraphDef& message) {
  std::unordered_map<std::string_view, proto::NodeDef*> nodes;
  for (proto::NodeDef& node : *message.mutable_node()) {
    node.mutable_attr()->erase(kUntrainableAttr);
    for (const auto& [name, attr] : kMarkedCollections) node.mutable_attr()->erase(attr);
    nodes[node.name()] = &node;
  }
  for (const Variable& variable : graph.variables()) {
    if (variable.trainable || !IsFloating(variable.dtype())) continue;
    const auto found = nodes.find(variable.name());
    if (found == nodes.end() || found->second->op() != variable.handle.op().type()) continue;
    (*found->second->mutable_attr())[kUntrainableAttr].set_b(true);
  }
  for (const auto& [name, attr] : kMarkedCollections) {
    for (const Output member : graph.collection(name)) {
      const auto found = nodes.find(member.op().name());
      if (found != nodes.end()) (*found->second->mutable_attr())[attr].mutable_list()->add_i(member.index());
    }
  }
}

void ReadMarks(Graph& graph) {
  for (Variable variable : graph.variables()) {
    if (!variable.handle.op().attrs().Find(kUntrainableAttr)) continue;
    variable.trainable = false;
    graph.DeclareVariable(variable);
  }
  for (const Operation op : graph.operations()) {
    for (const auto& [name, attr] : kMarkedCollections) {
      for (const int64_t index : op.attrs().GetOr(std::string_view(attr), Dims())) {
        if (index >= -1 && index < op.num_outputs()) graph.AddToCollection(name, {op, static_cast<int>(index)});
      }
    }
  }
}

}  // namespace sluice::internal
