// Makes every move between devices, or between a GPU and its host, a pair of nodes. No other edge then crosses.
#include "session/compiler/placement/partition.h"

#include "graph/ir/graph_def.h"
#include "graph/ir/graph_impl.h"
#include "io/message.h"
#include "session/compiler/analysis/frames.h"
#include "session/compiler/placement/memory_spaces.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {

namespace {

// Where a consumer wants a tensor.
using Destination = std::pair<std::string, Memory>;

// A constant costs nothing to repeat, so each destination gets its own, and none is ever sent.
void LocalizeConstants(PlanGraph& graph, const Devices& devices) {
  std::unordered_map<Output, std::map<Destination, Output>, HandleHash> copies;
  graph.ForEach([&](Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Node& source = NodeOf(node.inputs[i]);
      if (source.op != "Const") continue;
      const bool on_gpu = InputMemory(node, i, devices) == Memory::kGpu;
      if (source.device == node.device && !on_gpu) continue;
      Output& copy = copies[node.inputs[i]][{node.device, on_gpu ? Memory::kGpu : Memory::kHost}];
      if (!copy) {
        Node& constant = graph.Add(source, "Const", {}, source.attrs);
        constant.device = node.device;
        constant.control_inputs = source.control_inputs;
        if (on_gpu) constant.attrs.Set(kInGpuMemory, true);
        copy = constant.output();
      }
      node.inputs[i] = copy;
    }
  });
}

class Cutter {
 public:
  Cutter(PlanGraph& graph, const Devices& devices) : graph_(graph), devices_(devices) {}

  void CutInputsOf(Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Output& input = node.inputs[i];
      // A handle is on the host wherever its variable is, and only so can a node write to one.
      if (InfoOf(input).is_ref && node.input_arg(i).is_ref) continue;
      const Memory found = MemoryOf(input, devices_), wanted = InputMemory(node, i, devices_);
      const bool same_device = NodeOf(input).device == node.device;
      if (same_device && (wanted == found || wanted == Memory::kAny)) continue;
      const bool reads_values = !node.def->reads_only_shapes;
      input = Receive(input, node, wanted == Memory::kAny && reads_values ? Memory::kHost : wanted);
    }
    for (Operation& input : node.control_inputs) {
      // A constant that is there from the start orders nothing.
      if (input.device() != node.device && !IsPreloaded(NodeOf(input)))
        input = Receive({input, -1}, node, Memory::kHost);
    }
  }

 private:
  Output Receive(Output tensor, const Node& consumer, Memory wanted) {
    const Node& source = NodeOf(tensor);
    // A reference is read when its consumer runs, so each consumer has its own copy, which waits as it does.
    const bool is_ref = tensor.index() >= 0 && InfoOf(tensor).is_ref;
    Output& copy = received_[tensor][{consumer.device, wanted}];
    if (copy && !is_ref) return copy;
    const Attrs attrs = {{"tensor_name", StrCat("edge_", pairs_++, '_', source.name)},
                         {"send_device", source.device},
                         {"recv_device", consumer.device}};
    if (tensor.index() < 0) {
      tensor = graph_.AddConstant(source, Tensor::Scalar(true));
      PlanGraph::Mutable(tensor).name += "/_done";
      PlanGraph::Mutable(tensor).control_inputs = {Operation(&source)};
    }
    Node& send = graph_.Add(source, "_Send", {tensor}, attrs);
    Node& recv = graph_.Add(consumer, "_Recv", {send.output()}, attrs);
    send.name = StrCat(source.name, "/_send");
    recv.name = StrCat(source.name, "/_recv");
    if (is_ref) send.control_inputs = consumer.control_inputs;

    const bool downloads = wanted == Memory::kHost && MemoryOf(tensor, devices_) == Memory::kGpu;
    if (downloads) send.attrs.Set(kCopies, true);
    if (downloads || wanted == Memory::kGpu) recv.attrs.Set(kCopies, true);
    if (wanted == Memory::kGpu) recv.attrs.Set(kInGpuMemory, true);
    return copy = recv.output();
  }

  PlanGraph& graph_;
  const Devices& devices_;
  std::unordered_map<Output, std::map<Destination, Output>, HandleHash> received_;
  int pairs_ = 0;
};

}  // namespace

void Partition(PlanGraph& graph, const Devices& devices) {
  LocalizeConstants(graph, devices);
  Cutter cutter(graph, devices);
  graph.ForEach([&](Node& node) { cutter.CutInputsOf(node); });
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
      if (node->op == "_Recv" || input.op().device() != node->device) continue;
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
