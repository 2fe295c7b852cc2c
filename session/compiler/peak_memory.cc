#include "session/compiler/peak_memory.h"

#include <algorithm>

#include "session/compiler/analysis/buffers.h"
#include "session/compiler/schedule.h"

namespace sluice::internal {
namespace {

// So large that a vector of this many floats counts for as much as the spare bytes do.
constexpr double kLargeOpenSize = kSpareBytes / 4.0;

// Every node, in the order that it first runs.
std::vector<const Node*> RunningOrder(const PlanGraph& graph) {
  const std::vector<std::vector<Step>> frames = Schedule(graph, Frames(graph));
  std::vector<const Node*> order;
  std::vector<Step> pending(frames[0].rbegin(), frames[0].rend());
  while (!pending.empty()) {
    const Step step = pending.back();
    pending.pop_back();
    if (step.node) {
      order.push_back(step.node);
    } else {
      pending.insert(pending.end(), frames[step.frame].rbegin(), frames[step.frame].rend());
    }
  }
  return order;
}

// The steps between which a buffer exists.
struct Lifetime {
  size_t first = 0, last = 0;
};

std::vector<Lifetime> Lifetimes(const Buffers& buffers, const std::vector<const Node*>& order) {
  std::vector<Lifetime> lifetimes(buffers.size());
  for (size_t step = 0; step < order.size(); ++step) {
    const Node& node = *order[step];
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const int buffer = buffers.Of(node.output(i));
      if (buffers.IsMadeBy(buffer, node)) lifetimes[buffer] = {step, buffers.IsFetched(buffer) ? order.size() : step};
    }
    const bool in_place = WorksInPlace(node) || node.def->view;
    for (const Output input : node.inputs) {
      const int buffer = buffers.Of(input);
      if (buffer == Buffers::kNone || IsBackEdge(input)) continue;
      lifetimes[buffer].last = std::max(lifetimes[buffer].last, in_place ? step - 1 : step);
    }
  }
  return lifetimes;
}

}  // namespace

bool TakesLittleMemory(const PlanGraph& graph) {
  double left = kSpareBytes + static_cast<double>(graph.size() * sizeof(Node));
  for (const auto& node : graph.nodes()) {
    for (const TensorInfo& output : node->outputs) left -= NominalBytes(output.dtype, output.shape, kLargeOpenSize);
    if (left < 0) return false;
  }
  return true;
}

PeakMemory EstimatePeakMemory(const PlanGraph& graph) {
  const Buffers buffers(graph);
  const std::vector<const Node*> order = RunningOrder(graph);
  const std::vector<Lifetime> lifetimes = Lifetimes(buffers, order);
  const auto measure = [&](double open_size, double& peak, double& largest) {
    std::vector<double> changes(order.size() + 2);
    for (int buffer = 0; buffer < buffers.size(); ++buffer) {
      const double bytes = buffers.Bytes(buffer, open_size);
      changes[lifetimes[buffer].first] += bytes;
      changes[lifetimes[buffer].last + 1] -= bytes;
      largest = std::max(largest, bytes);
    }
    double held = 0;
    for (const double change : changes) {
      held += change;
      peak = std::max(peak, held);
    }
  };
  PeakMemory memory;
  measure(1, memory.peak.if_small, memory.largest_tensor.if_small);
  measure(kLargeOpenSize, memory.peak.if_large, memory.largest_tensor.if_large);
  return memory;
}

}  // namespace sluice::internal
