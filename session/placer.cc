#include "session/placer.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

#include "graph/run_context.h"

namespace sluice::internal {
namespace {

constexpr int kMaxCpuDevices = 1024;

// Sets of nodes that must share a device.
class Groups {
 public:
  explicit Groups(int size) : parents_(size) { std::iota(parents_.begin(), parents_.end(), 0); }

  int Of(int id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }
  void Join(int a, int b) { parents_[Of(a)] = Of(b); }

 private:
  std::vector<int> parents_;
};

std::vector<std::string_view> ColocatedNames(const Node& node) {
  std::vector<std::string_view> names;
  if (const AttrValue* groups = node.attrs.Find("_class"); groups && groups->is<std::vector<std::string>>()) {
    for (const std::string_view group : groups->get<std::vector<std::string>>()) {
      if (group.starts_with("loc:@")) names.push_back(group.substr(5));
    }
  }
  return names;
}

// A variable can't be written, nor a handle used, from another device.
bool TiesDevices(const Node& node, int input) {
  const TensorInfo& info = InfoOf(node.inputs[input]);
  return info.dtype == DType::kResource || (info.is_ref && node.input_arg(input).is_ref) ||
         IsBackEdge(node.inputs[input]);
}

Groups Colocate(const PlanGraph& graph) {
  Groups groups(graph.size());
  std::unordered_map<std::string_view, int> members;
  const auto join = [&](std::string_view name, int id) { groups.Join(id, members.emplace(name, id).first->second); };
  for (const auto& node : graph.nodes()) {
    join(node->name, node->id);
    for (const std::string_view name : ColocatedNames(*node)) join(name, node->id);
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (TiesDevices(*node, i)) groups.Join(node->id, node->inputs[i].op().id());
    }
  }
  return groups;
}

}  // namespace

Placer::Placer(const SessionOptions& options)
    : soft_(options.allow_soft_placement), log_(options.log_device_placement) {
  if (options.cpu_devices < 1 || options.cpu_devices > kMaxCpuDevices) {
    throw InvalidArgument("a session has from 1 to ", kMaxCpuDevices, " CPU devices, not ", options.cpu_devices);
  }
  for (int i = 0; i < options.cpu_devices; ++i)
    names_.push_back(ToString(specs_.emplace_back(DeviceSpec::Local("CPU", i))));
}

int Placer::IndexOf(const std::string& device) const {
  return static_cast<int>(std::ranges::find(names_, device) - names_.begin());
}

int Placer::Choose(const DeviceSpec& wanted, const Node& node) const {
  const DeviceSpec on_any_machine{.type = wanted.type, .index = wanted.index};
  for (const DeviceSpec* pattern : {&wanted, &on_any_machine}) {
    const auto found = std::ranges::find_if(specs_, [&](const DeviceSpec& device) { return pattern->Matches(device); });
    if (found != specs_.end()) return static_cast<int>(found - specs_.begin());
    if (soft_) continue;
    throw InvalidArgument(node.Describe(), " asks for the device '", wanted, "', but the session has only ",
                          AttrValue(names_), "; set allow_soft_placement to run it on one of those");
  }
  return 0;
}

void Placer::Place(PlanGraph& graph, const Graph& original) {
  Groups groups = Colocate(graph);
  std::vector<std::optional<DeviceSpec>> wanted(graph.size());
  const auto ask = [&](const Node& node, const std::string& device) {
    if (device.empty()) return;
    std::optional<DeviceSpec>& spec = wanted[groups.Of(node.id)];
    if (!spec) spec.emplace();
    try {
      if (spec->Narrow(DeviceSpec::Parse(device)) || soft_) return;
      throw InvalidArgument("it asks for '", device, "', but must be with nodes that ask for '", *spec,
                            "'; set allow_soft_placement");
    } catch (const Error& error) {
      throw error.WithContext(node.Describe());
    }
  };

  const std::lock_guard guard(mutex_);
  for (const auto& node : graph.nodes()) {
    if (!IsVariable(*node)) continue;
    if (const auto placed = variables_.find(ResourceName(*node)); placed != variables_.end()) {
      ask(*node, names_[placed->second]);
    }
  }
  for (const auto& node : graph.nodes()) {
    if (node->op != "_Fetch") ask(*node, node->device);
    for (const std::string_view name : ColocatedNames(*node)) {
      if (const Operation leader = original.FindOperation(name)) ask(*node, leader.device());
    }
  }

  std::vector<int> chosen(graph.size(), -1);
  for (const auto& node : graph.nodes()) {
    const int group = groups.Of(node->id);
    if (chosen[group] < 0 && wanted[group]) chosen[group] = Choose(*wanted[group], *node);
  }
  const auto device_of = [&](const Node& node) -> int& { return chosen[groups.Of(node.id)]; };
  // To save copies, a constant that asks for nothing goes with its first consumer, and a shape or a fetch with its
  // input.
  for (const auto& node : graph.nodes()) {
    const bool follows = !node->inputs.empty() && (node->def->reads_only_shapes || node->op == "_Fetch");
    int& device = device_of(*node);
    if (device < 0 && node->op != "Const") device = follows ? std::max(0, device_of(NodeOf(node->inputs[0]))) : 0;
    ForEachInput(*node, [&](const Node& input) {
      if (device_of(input) < 0 && input.op == "Const") device_of(input) = device;
    });
  }
  for (const auto& node : graph.nodes()) {
    const int device = std::max(0, device_of(*node));
    node->device = names_[device];
    if (IsVariable(*node)) variables_.emplace(ResourceName(*node), device);
    if (log_) std::fputs(StrCat(node->name, ": (", node->op, "): ", node->device, '\n').c_str(), stderr);
  }
}

}  // namespace sluice::internal
