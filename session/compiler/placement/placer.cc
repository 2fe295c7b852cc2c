// Gives each node a device that fits what it and the nodes colocated with it ask for. A variable keeps the device that
// an earlier plan gave it, since its value is there.
#include "session/compiler/placement/placer.h"

#include <algorithm>
#include <cstdio>

#include "graph/schema/run_context.h"
#include "io/text.h"
#include "session/compiler/placement/colocation.h"
#include "session/compiler/placement/gpu_placement.h"

namespace sluice::internal {

Placer::Placer(const SessionOptions& options, const Graph& graph)
    : soft_(options.allow_soft_placement), log_(options.log_device_placement), devices_(options, graph) {}

std::string Placer::Choose(const DeviceSpec& wanted, const Node& node) {
  const bool is_gpu = wanted.type == "GPU";
  const int count = is_gpu ? devices_.gpus() : devices_.cpus();
  const int index = wanted.index.value_or(is_gpu ? devices_.default_gpu() : 0);
  const DeviceSpec device = DeviceSpec::Local(is_gpu ? "GPU" : "CPU", index);
  // A job or a task alone leaves the choice open.
  if (index < count && (soft_ || wanted.Matches(device)))
    return wanted.type == device.type || wanted.index ? ToString(device) : "";
  if (soft_) return wanted.type == "CPU" ? Devices::CpuName(0) : "";
  throw InvalidArgument(node.Describe(), " asks for the device '", wanted, "', but the session has only ",
                        AttrValue(devices_.Names()), "; set allow_soft_placement to run it on one of those");
}

std::vector<std::string> Placer::Requests(const PlanGraph& graph, const Graph& original) {
  Groups groups = Colocate(graph, FindTies(graph));
  std::vector<std::optional<DeviceSpec>> wanted(graph.size());
  const auto ask = [&](const Node& node, const std::string& device) {
    if (device.empty()) return;
    std::optional<DeviceSpec>& spec = wanted[groups.Of(node)];
    if (!spec) spec.emplace();
    try {
      if (spec->Narrow(DeviceSpec::Parse(device)) || soft_) return;
      throw InvalidArgument("it asks for '", device, "', but must be with nodes that ask for '", *spec,
                            "'; set allow_soft_placement");
    } catch (const Error& error) {
      throw error.WithContext(node.Describe());
    }
  };
  for (const auto& node : graph.nodes()) {
    const auto placed = IsVariable(*node) ? variables_.find(ResourceName(*node)) : variables_.end();
    // A counter is kept on the host even in a GPU's group, so its place says nothing of the group's.
    const bool is_counter = placed != variables_.end() && !IsGpuFloat(node->attrs.Get<DType>("dtype"));
    if (placed != variables_.end() && !(is_counter && placed->second == Devices::CpuName(0)))
      ask(*node, placed->second);
  }
  for (const auto& node : graph.nodes()) {
    if (node->op != "_Fetch") ask(*node, node->device);
    for (const std::string_view name : ColocatedNames(*node)) {
      if (const Operation leader = original.FindOperation(name)) ask(*node, leader.device());
    }
  }
  std::vector<std::string> requests(graph.size());
  for (const auto& node : graph.nodes()) {
    if (const std::optional<DeviceSpec>& spec = wanted[groups.Of(*node)]) requests[node->id] = Choose(*spec, *node);
  }
  return requests;
}

void Placer::Place(PlanGraph& graph, const Graph& original) {
  const std::lock_guard guard(mutex_);
  const std::vector<std::string> requests = Requests(graph, original);
  bool wants_gpu = false;
  for (const auto& node : graph.nodes()) {
    node->device = requests[node->id];
    wants_gpu = wants_gpu || MayWantGpu(*node);
    if (!IsVariable(*node)) continue;
    if (const auto placed = variables_.find(ResourceName(*node)); placed != variables_.end())
      node->device = placed->second;
  }
  if (wants_gpu && devices_.gpus() > 0) PlaceOnGpus(graph, devices_);

  // What is left is for a CPU. To save copies, a shape or a fetch goes with its input, and a constant with its first
  // consumer.
  const std::string first_cpu = Devices::CpuName(0);
  for (const auto& node : graph.nodes()) {
    if (node->op == "Const") continue;
    if (node->device.empty() && !node->inputs.empty() && (node->def->reads_only_shapes || node->op == "_Fetch")) {
      if (const Node& source = NodeOf(node->inputs[0]); IsOnCpu(source)) node->device = source.device;
    }
    if (node->device.empty()) node->device = first_cpu;
    for (const Output input : node->inputs) {
      if (Node& source = PlanGraph::Mutable(input); source.op == "Const" && source.device.empty())
        source.device = node->device;
    }
  }
  for (const auto& node : graph.nodes()) {
    if (node->device.empty()) node->device = first_cpu;
    if (IsVariable(*node)) variables_.emplace(ResourceName(*node), node->device);
    if (log_) std::fputs(StrCat(Printable(node->name), ": (", node->op, "): ", node->device, '\n').c_str(), stderr);
  }
}

}  // namespace sluice::internal
