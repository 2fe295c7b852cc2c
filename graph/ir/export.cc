// Writes a graph as a GraphDef. A call is written as it was read, unless something reads one of the nodes inside it.
#include <set>

#include "graph/ir/as_written.h"
#include "graph/ir/graph_def.h"
#include "graph/ir/graph_impl.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

namespace sluice {
namespace internal {
namespace {

// The ids of the calls that have an inner node which another node reads, or a collection lists.
std::set<int> OpenedCalls(const GraphImpl& graph) {
  std::set<int> opened;
  const auto read = [&](Operation source, const Node* reader) {
    const auto* call = graph.CallOf(NodeOf(source));
    if (call && call->first != source.id() && (!reader || graph.CallOf(*reader) != call)) opened.insert(call->first);
  };
  for (const auto& node : graph.nodes) {
    for (const Output input : node->inputs) read(input, node.get());
    for (const Operation input : node->control_inputs) read(input, node.get());
  }
  for (const auto& [name, members] : graph.collections) {
    for (const Output member : members) read(member, nullptr);
  }
  return opened;
}

}  // namespace

const Node* AsWritten(const Node& node) {
  const std::shared_lock lock(node.graph->impl().mutex);
  const auto* call = node.graph->impl().CallOf(node);
  if (!call) return &node;
  return call->first == node.id ? &call->second.written : nullptr;
}

void NodeToProto(const Node& node, proto::NodeDef* message) {
  message->ParseFromString(node.unread_fields);
  message->set_name(node.name);
  message->set_op(node.op);
  message->set_device(node.device);
  for (const Output input : node.inputs) message->add_input(input.index() == 0 ? input.op().name() : input.name());
  for (const Operation input : node.control_inputs) message->add_input('^' + input.name());
  for (const Attrs::Entry& attr : std::span(node.attrs.begin(), node.written_attrs)) {
    AttrToProto(attr.value, &(*message->mutable_attr())[attr.name]);
  }
}

std::vector<const Node*> NodesAsWritten(const GraphImpl& graph, bool inline_every_call) {
  const std::set<int> opened = OpenedCalls(graph);
  std::vector<const Node*> written;
  for (const auto& node : graph.nodes) {
    const auto* call = inline_every_call ? nullptr : graph.CallOf(*node);
    if (!call || opened.contains(call->first)) {
      written.push_back(node.get());
    } else if (call->first == node->id) {
      written.push_back(&call->second.written);
    }
  }
  return written;
}

void ExportGraphDef(const Graph& graph, proto::GraphDef* message, bool inline_every_call) {
  const GraphImpl& impl = graph.impl();
  const std::shared_lock lock(impl.mutex);
  message->ParseFromString(impl.unread_fields);
  message->mutable_versions()->set_producer(impl.producer);
  if (!impl.library.empty()) impl.library.ToProto(message->mutable_library());
  for (const Node* node : NodesAsWritten(impl, inline_every_call)) NodeToProto(*node, message->add_node());
}

}  // namespace internal

std::string Graph::ToGraphDef() const {
  proto::GraphDef message;
  internal::ExportGraphDef(*this, &message);
  return internal::ToBinary(message);
}

}  // namespace sluice
