#include "session/partition.h"

#include "graph/graph_def.h"
#include "graph/graph_impl.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {

void Partition(PlanGraph& graph) {
  std::unordered_map<Output, std::map<std::string, Output>, HandleHash> received;
  int pairs = 0;
  const auto receive = [&](Output tensor, const Node& consumer) {
    const Node& source = NodeOf(tensor);
    // A reference is read when its consumer runs, so each consumer has its own copy, which waits as it does.
    const bool is_ref = tensor.index() >= 0 && InfoOf(tensor).is_ref;
    Output& copy = received[tensor][consumer.device];
    if (copy && !is_ref) return copy;
    const Attrs attrs = {{"tensor_name", StrCat("edge_", pairs++, '_', source.name)},
                         {"send_device", source.device},
                         {"recv_device", consumer.device}};
    if (tensor.index() < 0) {
      tensor = graph.AddConstant(source, Tensor::Scalar(true));
      PlanGraph::Mutable(tensor).control_inputs = {Operation(&source)};
    }
    Node& send = graph.Add(source, "_Send", {tensor}, attrs);
    if (is_ref) send.control_inputs = consumer.control_inputs;
    Node& recv = graph.Add(consumer, "_Recv", {send.output()}, attrs);
    send.name = StrCat(source.name, "/_send");
    recv.name = StrCat(source.name, "/_recv");
    return copy = recv.output();
  };
  graph.ForEach([&](Node& node) {
    for (Output& input : node.inputs) {
      if (NodeOf(input).device != node.device) input = receive(input, node);
    }
    for (Operation& input : node.control_inputs) {
      if (input.device() != node.device) input = receive({input, -1}, node);
    }
  });
}

std::map<std::string, std::string> PartitionGraphs(const PlanGraph& graph) {
  // The nodes that planning adds take the names of those that they come from.
  NameSet taken;
  std::vector<std::string> names(graph.size());
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& node = *graph.nodes()[id];
    names[id] = taken.Unique(node.op == "_Fetch" ? "_fetch" : node.name);
  }
  std::map<std::string, proto::GraphDef> parts;
  for (const auto& node : graph.nodes()) {
    proto::NodeDef& def = *parts[node->device].add_node();
    NodeToProto(*node, &def);
    def.set_name(names[node->id]);
    def.clear_input();
    for (const Output input : node->inputs) {
      if (node->op != "_Recv")
        def.add_input(names[input.op().id()] + (input.index() ? StrCat(':', input.index()) : ""));
    }
    for (const Operation input : node->control_inputs) {
      if (input.device() == node->device) def.add_input('^' + names[input.id()]);
    }
  }
  std::map<std::string, std::string> serialized;
  for (const auto& [device, part] : parts) serialized[device] = ToBinary(part);
  return serialized;
}

}  // namespace sluice::internal
