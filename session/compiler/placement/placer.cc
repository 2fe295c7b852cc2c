// Gives each node a device that fits what it and the nodes colocated with it ask for. A variable keeps the device that
// an earlier plan gave it, since its value is there.
#include "session/compiler/placement/placer.h"

#include <algorithm>
#include <cstdio>

#include "graph/schema/run_context.h"
#include "io/text.h"
#include "session/compiler/placement/colocation.h"
#include "session/compiler/placement/gpu_placement.h"
#include "session/compiler/placement/widen.h"

namespace sluice::internal {

Placer::Placer(const SessionOptions& options, const Graph& graph, CardCheck check)
    : soft_(options.allow_soft_placement),
      log_(options.log_device_placement),
      gain_(options.pool->size()),
      devices_(options, graph, check) {}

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
  std::unordered_map<int, DeviceSpec> wanted;  // By group.
  const auto ask = [&](const Node& node, const std::string& device) {
    if (device.empty()) return;
    DeviceSpec& spec = wanted[groups.Of(node)];
    try {
      if (spec.Narrow(DeviceSpec::Parse(device)) || soft_) return;
      throw InvalidArgument("it asks for '", device, "', but must be with nodes that ask for '", spec,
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
  if (wanted.empty()) return requests;
  for (const auto& node : graph.nodes()) {
    if (const auto spec = wanted.find(groups.Of(*node)); spec != wanted.end())
      requests[node->id] = Choose(spec->second, *node);
  }
  return requests;
}

void Placer::ApplyRequests(PlanGraph& graph, const Graph& original) {
  const std::vector<std::string> requests = Requests(graph, original);
  for (const auto& node : graph.nodes()) {
    const auto placed = IsVariable(*node) ? variables_.find(ResourceName(*node)) : variables_.end();
    node->device = placed == variables_.end() ? requests[node->id] : placed->second;
  }
}

bool Placer::IsWorthAGpu(const PlanGraph& graph, const Graph& original) {
  if (!std::ranges::all_of(graph.nodes(), [](const auto& node) { return IsOnCpu(*node); })) return true;
  // The first plan to see a variable is usually one that only sets it, so the whole graph decides.
  const auto is_new_variable = [](const auto& node) { return IsVariable(*node) && node->device.empty(); };
  if (std::ranges::any_of(graph.nodes(), is_new_variable)) {
    const size_t size = NodesOf(original).size();
    if (favours_variables_.first != size) favours_variables_ = {size, gain_.FavoursVariablesOf(original)};
    if (favours_variables_.second) return true;
    // What only sets them gains nothing, however large they are.
    if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return node->def->multiply_adds; })) return false;
  }
  return gain_.FavoursRunOf(graph);
}

bool Placer::FavoursGpu(PlanGraph& graph, const Graph& original) {
  const std::lock_guard guard(mutex_);
  ApplyRequests(graph, original);
  return gain_.FavoursRunOf(graph) && devices_.gpus() > 0;
}

bool Placer::Place(PlanGraph& graph, const Graph& original, bool has_large_feeds) {
  const std::lock_guard guard(mutex_);
  ApplyRequests(graph, original);
  const bool could_use_gpu =
      devices_.MayHaveGpus() && std::ranges::any_of(graph.nodes(), [](const auto& node) { return MayWantGpu(*node); });
  const bool declines = could_use_gpu && devices_.WeighsCosts() && !has_large_feeds && !IsWorthAGpu(graph, original);
  if (could_use_gpu && !declines && devices_.gpus() > 0) {
    WidenForGpus(graph, devices_);
    std::vector<bool> stays_on_host(graph.size());
    if (devices_.WeighsCosts()) {
      const Frames frames(graph);
      const std::vector<bool> loops = gain_.LoopsForTheHost(graph, frames);
      for (const auto& node : graph.nodes())
        stays_on_host[node->id] = loops[frames.RunsIn(*node)] || loops[frames.ReadIn(*node)];
    }
    PlaceOnGpus(graph, devices_, stays_on_host);
  }
  PlaceTheRestOnCpus(graph);
  return declines;
}

// To save copies, a shape or a fetch goes with its input, and a constant with its first consumer.
void Placer::PlaceTheRestOnCpus(PlanGraph& graph) {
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
