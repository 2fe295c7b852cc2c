#include <algorithm>

#include "session/runtime/session_impl.h"
#include "sluice/inspect.h"

namespace sluice {
namespace {

using internal::Node;
using internal::NodeOf;

std::string ShortDevice(const std::string& device) {
  constexpr std::string_view kBefore = "device:";
  return device.substr(device.rfind(kBefore) + kBefore.size());
}

bool ComputesFloats(const Node& node) {
  const auto is_float = [](const internal::TensorInfo& output) { return IsFloating(output.dtype); };
  const bool hands_on = node.Computes("Const") || node.Computes("Identity");
  return node.def->cpu && !hands_on && std::ranges::any_of(node.outputs, is_float);
}

RunPlacement::Copy CopyReceivedBy(const Node& receive) {
  const Node& send = NodeOf(receive.inputs[0]);
  const Output tensor = send.inputs[0];
  const bool leaves_gpu = send.attrs.Find(internal::kCopies);
  return {ShortName(tensor), tensor.dtype(), tensor.shape(), ShortDevice(tensor.op().device()),
          leaves_gpu ? "host" : ShortDevice(receive.device)};
}

}  // namespace

RunPlacement PlaceRun(const Model& model, const ExampleRun& run) {
  const std::vector<Output> feeds = TensorsOf(run.inputs);
  std::vector<Output> fetches;
  std::vector<Operation> targets;
  for (const auto& [name, tensor] : run.outputs) {
    if (tensor.index() < 0) {
      targets.push_back(tensor.op());
    } else {
      fetches.push_back(tensor);
    }
  }
  const auto plan = model.session().impl().PlanFor({feeds, fetches, targets});

  RunPlacement placement;
  for (const auto& node : plan->graph().nodes()) {
    RunPlacement::Part& part = placement.parts[ShortDevice(node->device)];
    ++part.nodes;
    placement.device_of[node->name] = node->device;
    if (ComputesFloats(*node)) ++part.float_ops[node->op];
    if (node->Computes("_Recv") && node->attrs.Find(internal::kCopies))
      placement.copies.push_back(CopyReceivedBy(*node));
  }
  return placement;
}

}  // namespace sluice
