#include "session/compiler/placement/memory_spaces.h"

#include <algorithm>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {
namespace {

bool Lists(const std::vector<std::string_view>& names, const ArgDef& arg) {
  return std::ranges::count(names, arg.name) > 0;
}

bool IsBuiltIn(const Node& node) {
  if (node.flow != Flow::kNone) return node.flow != Flow::kLoopCond && node.flow != Flow::kControlTrigger;
  return IsVariable(node) || node.op == "Const" || node.Computes("Identity");
}

}  // namespace

GpuForm::GpuForm(const Node& node, const Devices& devices)
    : node_(node), kernel_(devices.KernelFor(node)), is_built_in_(IsBuiltIn(node)) {}

Memory GpuForm::input(int i) const {
  if (!exists() || !IsPlain(node_.inputs[i].dtype()) || (node_.flow == Flow::kSwitch && i == 1)) return Memory::kHost;
  if (!kernel_) return Memory::kGpu;
  if (node_.def->reads_only_shapes || Lists(kernel_->anywhere, node_.input_arg(i))) return Memory::kAny;
  return Lists(kernel_->on_host, node_.input_arg(i)) ? Memory::kHost : Memory::kGpu;
}

Memory GpuForm::output(int i) const {
  if (!IsPlain(node_.outputs[i].dtype) || (node_.flow == Flow::kMerge && i == 1)) return Memory::kHost;
  // A reference names its variable's memory, whatever made it.
  if (node_.outputs[i].is_ref) return Memory::kGpu;
  return !exists() || (kernel_ && Lists(kernel_->on_host, OutputArgument(node_, i))) ? Memory::kHost : Memory::kGpu;
}

Memory InputMemory(const Node& node, int i, const Devices& devices) {
  if (node.def->reads_only_shapes) return Memory::kAny;
  return IsOnCpu(node) ? Memory::kHost : GpuForm(node, devices).input(i);
}

Memory MemoryOf(Output tensor, const Devices& devices) {
  const Node& node = NodeOf(tensor);
  if (IsOnCpu(node)) return Memory::kHost;
  if (node.op == "Const" || node.op == "_Recv")
    return node.attrs.GetOr(kInGpuMemory, false) ? Memory::kGpu : Memory::kHost;
  return GpuForm(node, devices).output(tensor.index());
}

}  // namespace sluice::internal
