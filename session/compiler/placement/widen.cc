#include "session/compiler/placement/widen.h"

#include <algorithm>

namespace sluice::internal {
namespace {

bool IsNarrow(DType dtype) { return dtype == DType::kHalf || dtype == DType::kBFloat16; }

// `node` with float32 for each of its narrow types, but with the same inputs.
Node Widened(const Node& node) {
  Node wide = node;
  for (const AttrDef& attr : node.def->attrs) {
    const AttrValue* value = node.attrs.Find(attr.name);
    if (value && value->is<DType>() && IsNarrow(value->get<DType>())) wide.attrs.Set(attr.name, DType::kFloat);
  }
  return wide;
}

bool NeedsWidening(const Node& node, const Devices& devices) {
  const bool is_narrow = std::ranges::any_of(node.inputs, IsNarrow, &Output::dtype) ||
                         std::ranges::any_of(node.outputs, IsNarrow, &TensorInfo::dtype);
  const bool asks_for_cpu = !node.device.empty() && IsOnCpu(node);
  if (!is_narrow || asks_for_cpu || node.def->stateful || node.flow != Flow::kNone || devices.KernelFor(node))
    return false;
  const GpuKernel* wide = devices.KernelFor(Widened(node));
  return wide && wide->can_stand_in;
}

}  // namespace

void WidenForGpus(PlanGraph& graph, const Devices& devices) {
  graph.ForEach([&](Node& node) {
    if (!NeedsWidening(node, devices)) return;
    const auto cast = [&](Output tensor, DType to) {
      Node& added = graph.Add(node, "Cast", {tensor}, {{"DstT", to}});
      added.control_inputs = node.control_inputs;  // They may order the read of a variable.
      return added.output();
    };
    std::vector<Output> inputs = node.inputs;
    for (Output& input : inputs) input = IsNarrow(input.dtype()) ? cast(input, DType::kFloat) : input;
    Node& wide = graph.Add(node, node.op, std::move(inputs), Widened(node).attrs);
    wide.control_inputs = node.control_inputs;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const DType dtype = node.outputs[i].dtype;
      graph.Replace(node.output(i), IsNarrow(dtype) ? cast(wide.output(i), dtype) : wide.output(i));
    }
    graph.ReplaceControl(node, Operation(&wide));
  });
}

}  // namespace sluice::internal
