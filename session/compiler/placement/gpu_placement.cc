// Decides which nodes go to a GPU. Nodes that share a handle or a loop variable are tied, and go together. A first pass
// surveys each group, and a second places the groups in order, so that each can follow its inputs.
#include "session/compiler/placement/gpu_placement.h"

#include <algorithm>

#include "session/compiler/placement/colocation.h"
#include "session/compiler/placement/memory_spaces.h"

namespace sluice::internal {
namespace {

class GpuPlacer {
 public:
  GpuPlacer(PlanGraph& graph, Devices& devices, const std::vector<bool>& stays_on_host)
      : devices_(devices), ties_(FindTies(graph)), groups_(graph.size()), carries_flow_(graph.size()) {
    for (const auto& node : graph.nodes()) Survey(*node);
    for (const auto& node : graph.nodes()) groups_[ties_.Of(*node)].stays_on_host |= stays_on_host[node->id];
    for (const auto& node : graph.nodes()) Place(*node);
  }

 private:
  // Of nodes that are tied together.
  struct Group {
    bool has_floats = false, has_variable = false, stacks_flows = false, all_have_gpu_forms = true,
         stays_on_host = false;
    std::optional<std::string> device;
  };

  // A TensorArray's flow is a float in name only.
  bool IsFlow(Output tensor) const {
    const Node& source = NodeOf(tensor);
    return carries_flow_[source.id] || OutputArgument(source, tensor.index()).name.starts_with("flow");
  }

  void Survey(const Node& node) {
    const GpuForm form(node, devices_);
    int floats = 0, flows = 0;
    bool has_floats = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!IsGpuFloat(node.inputs[i].dtype()) || IsBackEdge(node.inputs[i])) continue;
      ++floats;
      flows += IsFlow(node.inputs[i]);
      has_floats |= form.input(i) == Memory::kGpu;
    }
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      has_floats |= IsGpuFloat(node.outputs[i].dtype) && form.output(i) == Memory::kGpu;
    }
    Group& group = groups_[ties_.Of(node)];
    group.stacks_flows |= flows > 0 && node.Is(Trait::kPushes);
    carries_flow_[node.id] = group.stacks_flows || (flows > 0 && flows == floats && !node.def->stateful);

    const bool is_variable = IsVariable(node) || node.op == "TemporaryVariable";
    if (is_variable && !group.has_variable) group.has_floats = false;
    // A variable's type decides for its group, and a loop variable's first value for its.
    if (is_variable) {
      group.has_floats |= IsGpuFloat(node.attrs.Get<DType>("dtype"));
    } else if (!group.has_variable && node.flow != Flow::kNextIteration) {
      group.has_floats |= has_floats && !carries_flow_[node.id];
    }
    group.has_variable |= is_variable;
    group.all_have_gpu_forms &= form.exists();
  }

  // The device of the first input that `node` could read where it is, in a GPU's memory.
  const std::string* GpuOfInputs(const Node& node) const {
    const GpuForm form(node, devices_);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Output input = node.inputs[i];
      const bool matters = form.input(i) == Memory::kGpu || node.def->reads_only_shapes;
      if (matters && !IsBackEdge(input) && MemoryOf(input, devices_) == Memory::kGpu) return &NodeOf(input).device;
    }
    return nullptr;
  }

  // `first` is the group's first node. A variable goes to a GPU even if some of its ops must fetch it back.
  std::string Decide(const Group& group, const Node& first) const {
    if (!first.device.empty() && IsOnCpu(first)) return first.device;
    if (group.stacks_flows || (!group.all_have_gpu_forms && !group.has_variable)) return "";
    if (group.stays_on_host && !group.has_variable && first.device.empty()) return "";
    const std::string* of_inputs = GpuOfInputs(first);
    if (!group.has_floats && !of_inputs) return "";
    if (!first.device.empty()) return first.device;
    const bool follows = first.def->view || first.def->reads_only_shapes || !group.has_floats;
    return of_inputs && follows ? *of_inputs : Devices::GpuName(devices_.default_gpu());
  }

  void Place(Node& node) {
    if (node.op == "Const") return;
    Group& group = groups_[ties_.Of(node)];
    if (!group.device) group.device = Decide(group, node);
    const bool was_placed =
        IsVariable(node) && !node.device.empty() && (IsOnCpu(node) || IsGpuFloat(node.attrs.Get<DType>("dtype")));
    if (!was_placed) node.device = node.op == "_Fetch" ? "" : *group.device;
  }

  Devices& devices_;
  Groups ties_;
  std::vector<Group> groups_;
  std::vector<bool> carries_flow_;
};

}  // namespace

void PlaceOnGpus(PlanGraph& graph, Devices& devices, const std::vector<bool>& stays_on_host) {
  GpuPlacer(graph, devices, stays_on_host);
}

void MoveUnsupportedToCpu(PlanGraph& graph, const Devices& devices) {
  for (const auto& node : graph.nodes()) {
    if (IsOnCpu(*node) || GpuForm(*node, devices).exists()) continue;
    bool is_tied = false;
    for (int i = 0; i < std::ssize(node->inputs); ++i) is_tied |= IsHandleInput(*node, i);
    if (!is_tied) node->device = Devices::CpuName(0);
  }
}

}  // namespace sluice::internal
