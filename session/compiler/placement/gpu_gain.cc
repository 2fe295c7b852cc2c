#include "session/compiler/placement/gpu_gain.h"

#include <algorithm>
#include <cmath>

#include "session/compiler/analysis/buffers.h"
#include "session/compiler/analysis/origins.h"
#include "session/compiler/placement/devices.h"

namespace sluice::internal {
namespace {

// In multiply-adds or bytes a second.
constexpr double kCoreArithmetic = 40e9, kCoreMemory = 20e9;
constexpr double kGpuArithmetic = 2e12, kGpuMemory = 300e9, kBus = 8e9;
constexpr int kCoresThatFillMemory = 4;
// In seconds.
constexpr double kLaunch = 3e-6, kRoundTrip = 30e-6;
// A loop's trips can't be counted beforehand.
constexpr double kTrips = 32;

double BytesOf(const TensorInfo& tensor) {
  return IsPlain(tensor.dtype) ? NominalBytes(tensor.dtype, tensor.shape, 1) : 0;
}

bool TakesALaunch(const Node& node) {
  if (!node.def || node.flow != Flow::kNone || node.def->view || node.def->reads_only_shapes) return false;
  if (!node.def->cpu && !node.Is(Trait::kSum)) return false;
  const bool computes = !node.def->stateful || node.Is(Trait::kOptimizer) || node.Is(Trait::kRandom);
  return computes && MayWantGpu(node);
}

// The sizes of a product's three matrices multiply to the square of its work. That is near enough for a convolution.
double MultiplyAddsOf(const Node& node) {
  if (!node.def->multiply_adds) return 0;
  double sizes = NominalBytes(DType::kUInt8, node.outputs[0].shape, 1);
  for (const Output input : node.inputs) {
    if (IsGpuFloat(input.dtype())) sizes *= NominalBytes(DType::kUInt8, input.shape(), 1);
  }
  return std::sqrt(sizes);
}

double TrafficOf(const Node& node) {
  double written = 0, read = 0;
  for (const TensorInfo& output : node.outputs) written += output.is_ref ? 0 : BytesOf(output);
  for (const Output input : node.inputs) read += InfoOf(input).is_ref ? 0 : BytesOf(InfoOf(input));
  // An op that is given indices or bounds may pick a little out of a large table.
  const bool picks = !node.def->multiply_adds && std::ranges::any_of(node.inputs, IsInteger, &Output::dtype);
  if (node.Is(Trait::kOptimizer)) return 3 * read;  // The variable goes in and out, beside its gradient.
  return picks && !node.attrs.Find("keep_dims") ? 2 * written : read + written;
}

double BytesAcrossTheBus(const Node& node) {
  if (node.op == "_Feed") return BytesOf(node.outputs[0]);
  if (node.op == "_Fetch") return BytesOf(InfoOf(node.inputs[0]));
  if (!IsVariable(node) || node.device.empty() || !IsOnCpu(node)) return 0;
  return NominalBytes(node.attrs.Get<DType>("dtype"), node.attrs.Get<PartialShape>("shape"), 1);
}

}  // namespace

double GpuGain::GainOf(const Node& node) const {
  if (!TakesALaunch(node)) return 0;
  const double work = MultiplyAddsOf(node), bytes = TrafficOf(node);
  const double on_cpu =
      std::max(work / (kCoreArithmetic * threads_), bytes / (kCoreMemory * std::min(threads_, kCoresThatFillMemory)));
  return on_cpu - (kLaunch + work / kGpuArithmetic + bytes / kGpuMemory);
}

bool GpuGain::FavoursVariablesOf(const Graph& graph) const {
  const Consumers consumers(graph);
  const auto is_variable = [](const Node& node) { return node.def && IsVariable(node); };
  const NodeSet users = Downstream(consumers, NodesWhere(consumers.nodes(), is_variable),
                                   [](const Consumers::Use& use) { return !use.is_control(); });
  double gain = -kRoundTrip;
  for (const Node* node : users.InOrder()) gain += GainOf(*node);
  return gain > 0;
}

bool GpuGain::FavoursRunOf(const PlanGraph& graph) const {
  const Frames frames(graph);
  const std::vector<bool> on_host = LoopsForTheHost(graph, frames);
  double gain = -kRoundTrip;
  for (const auto& node : graph.nodes()) {
    const int frame = frames.RunsIn(*node);
    if (!on_host[frame]) gain += GainOf(*node) * (frame == 0 ? 1 : kTrips) - BytesAcrossTheBus(*node) / kBus;
  }
  return gain > 0;
}

std::vector<bool> GpuGain::LoopsForTheHost(const PlanGraph& graph, const Frames& frames) const {
  std::vector<bool> on_host(frames.size(), true);
  std::vector<double> gains(frames.size());
  const Origins origins(graph);
  for (const auto& node : graph.nodes()) {
    const auto is_variable = [&](Output input) {
      return (InfoOf(input).is_ref || input.dtype() == DType::kResource) && origins.VariableOf(input);
    };
    const bool is_bound = !IsOnCpu(*node) || std::ranges::any_of(node->inputs, is_variable);
    const double gain = GainOf(*node);
    for (int frame = frames.RunsIn(*node); frame > 0; frame = frames.parent(frame)) {
      gains[frame] += gain;
      if (is_bound) on_host[frame] = false;
    }
  }
  for (int frame = 0; frame < frames.size(); ++frame) on_host[frame] = on_host[frame] && frame > 0 && gains[frame] <= 0;
  return on_host;
}

}  // namespace sluice::internal
