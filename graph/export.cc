#include "graph/graph_def.h"
#include "graph/graph_impl.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

namespace sluice {
namespace internal {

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

void ExportGraphDef(const Graph& graph, proto::GraphDef* message) {
  const GraphImpl& impl = graph.impl();
  const std::shared_lock lock(impl.mutex);
  message->ParseFromString(impl.unread_fields);
  message->mutable_versions()->set_producer(impl.producer);
  for (const auto& node : impl.nodes) NodeToProto(*node, message->add_node());
}

}  // namespace internal

std::string Graph::ToGraphDef() const {
  proto::GraphDef message;
  internal::ExportGraphDef(*this, &message);
  return internal::ToBinary(message);
}

}  // namespace sluice
