#include "cli/parts.h"

#include <algorithm>

#include "cli/terminal.h"
#include "session/runtime/session_impl.h"

namespace sluice::cli {
namespace {

using internal::Node;

std::string Short(const std::string& device) { return device.substr(device.rfind("device:") + 7); }

struct Part {
  int nodes = 0;
  std::map<std::string, int> float_ops;  // Those that compute on floats, and don't just hand them on.
};

bool ComputesFloats(const Node& node) {
  const auto is_float = [](const internal::TensorInfo& output) { return IsFloating(output.dtype); };
  return node.def->cpu && node.op != "Const" && node.op != "Identity" && std::ranges::any_of(node.outputs, is_float);
}

}  // namespace

Parts FindParts(OpenModel& model, const std::vector<Output>& feeds, const std::vector<Named>& results) {
  const auto [fetches, targets] = FetchesAndTargets(results);
  const auto plan = model.session().impl().PlanFor({feeds, fetches, targets});

  Parts parts;
  std::map<std::string, Part> by_device;
  for (const auto& node : plan->graph().nodes()) {
    Part& part = by_device[Short(node->device)];
    ++part.nodes;
    parts.device_of[node->name] = node->device;
    if (ComputesFloats(*node)) ++part.float_ops[node->op];
    if (node->op != "_Recv" || !node->attrs.Find(internal::kCopies)) continue;
    const Output tensor = internal::NodeOf(node->inputs[0]).inputs[0];
    const bool leaves_gpu = internal::NodeOf(node->inputs[0]).attrs.Find(internal::kCopies);
    const std::string from = Short(tensor.op().device()), to = leaves_gpu ? "host" : Short(node->device);
    parts.copies.push_back({ShortName(tensor), TypeAndShape(tensor), StrCat(from, " to ", to)});
    parts.copies_json.Add(Json::Describe(tensor).Set("from", from).Set("to", to));
  }
  for (const auto& [device, part] : by_device) {
    std::string list;
    Json ops = Json::Object();
    for (const auto& [op, count] : part.float_ops) {
      list += StrCat(list.empty() ? "" : ", ", op, " ", count);
      ops.Set(op, count);
    }
    parts.devices.push_back({device, Plural(part.nodes, "node"), list.empty() ? "no work on floats" : list});
    parts.devices_json.Set(device, Json::Object().Set("nodes", part.nodes).Set("float_ops", ops));
  }
  return parts;
}

}  // namespace sluice::cli
