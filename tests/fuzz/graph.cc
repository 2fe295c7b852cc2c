#include <algorithm>

#include "core/memory_limit.h"
#include "sluice/gradients.h"
#include "tests/fuzz/targets.h"

namespace sluice::fuzz {
namespace {

// The last few nodes that nothing reads.
std::vector<Operation> Sinks(const std::vector<Operation>& nodes) {
  constexpr size_t kMost = 3;
  std::vector<bool> read(nodes.size());
  for (const Operation node : nodes) {
    for (const Output input : node.inputs()) read[input.op().id()] = true;
    for (const Operation input : node.control_inputs()) read[input.id()] = true;
  }
  std::vector<Operation> sinks;
  for (auto node = nodes.rbegin(); node != nodes.rend() && sinks.size() < kMost; ++node) {
    if (!read[node->id()]) sinks.push_back(*node);
  }
  return sinks;
}

}  // namespace

bool Succeeds(FunctionRef<void()> action) {
  try {
    const internal::MemoryLimit limit(kMemoryLimit);
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

SessionOptions Confined(const std::string& folder) {
  SessionOptions options{.threads = 1,
                         .timeout = std::chrono::milliseconds(100),
                         .memory_limit = kMemoryLimit,
                         .files = FileAccess{},
                         .seed = 1};
  options.gpu.use = GpuOptions::Use::kNever;
  if (!folder.empty()) options.files->read = {folder};
  return options;
}

Tensor ValueFor(Output input) {
  Dims dims = input.shape().dims();
  std::ranges::replace(dims, -1, 2);
  return Resized(IsPlain(input.dtype()) ? Tensor::Scalar(1).Cast(input.dtype()) : Tensor(input.dtype(), {}), dims);
}

bool Graph(std::string_view input) {
  const Scope scope;
  std::vector<Operation> nodes;
  if (!Succeeds([&] { nodes = (scope.Import(input), scope.graph()->operations()); })) return false;
  // The length stands in for a choice that the fuzzer can change.
  Dice dice(input.size());
  if (dice.OneIn(8)) Succeeds([&] { scope.graph()->ToGraphDef(); });

  SessionOptions options = Confined();
  options.optimize = !dice.OneIn(4);
  options.cpu_devices = 2;
  Session session(scope.graph(), options);
  Succeeds([&] { session.InitializeVariables(); });
  std::vector<Feed> feeds;
  std::vector<Output> sources;
  for (const Operation node : nodes) {
    if (node.type() == "Placeholder") Succeeds([&] { feeds.push_back({node.output(), ValueFor(node.output())}); });
    if (node.num_inputs() == 0 && node.num_outputs() == 1) sources.push_back(node.output());
  }
  bool ran = false;
  for (const Operation sink : Sinks(nodes)) ran |= Succeeds([&] { session.Run(feeds, sink.outputs(), {sink}); });
  if (nodes.empty() || !dice.OneIn(3)) return ran;

  Succeeds([&] {
    std::vector<Output> gradients;
    const GradientOptions how{.aggregation = static_cast<Aggregation>(dice.Below(3))};
    for (const Gradient& gradient : SparseGradients(scope, nodes.back().outputs(), sources, how)) {
      if (gradient) gradients.push_back(gradient.values);
    }
    session.Run(feeds, gradients);
  });
  return ran;
}

}  // namespace sluice::fuzz
