// The steps from a request to a Program, and the checks around each run of it.
#include "session/runtime/plan.h"

#include <algorithm>

#include "core/variable.h"
#include "distributed/steps/shared_steps.h"
#include "ops/state/state.h"
#include "session/compiler/compile.h"
#include "session/compiler/passes/passes.h"
#include "session/compiler/placement/gpu_placement.h"
#include "session/compiler/placement/partition.h"
#include "session/runtime/rollback.h"

namespace sluice::internal {
namespace {

void CheckFeed(const Node& node, const Tensor& value) {
  const TensorInfo& wanted = node.outputs[0];
  if (!value) throw InvalidArgument("the tensor fed to '", node.name, "' holds no value");
  // An op that sluice lacks may leave its outputs' types open.
  if (value.dtype() != wanted.dtype && wanted.dtype != DType::kInvalid) {
    throw InvalidArgument("'", node.name, "' takes ", wanted.dtype, ", but was fed ", value.dtype());
  }
  if (!FeedFits(wanted.shape, value.shape())) {
    throw InvalidArgument("'", node.name, "' takes shape ", wanted.shape, ", but was fed shape ", value.shape());
  }
}

}  // namespace

bool FeedFits(const PartialShape& wanted, const Shape& found) {
  const auto fits = [](int64_t size, int64_t fed) { return size < 0 || size == fed; };
  return !wanted.has_rank() || std::ranges::equal(wanted.dims(), found.dims(), fits);
}

Plan::Plan(const Graph& graph, const Request& request, Placer& placer, SessionState& session, bool optimize)
    : graph_(graph, request), restored_(RestoredVariables(graph_, session)) {
  ShareSteps(graph_, session);
  placer.Place(graph_, graph);
  if (optimize) {
    Optimize(graph_);
  } else {
    LowerAccumulateN(graph_);
  }
  BucketAllReduces(graph_);
  Devices& devices = placer.devices();
  MoveUnsupportedToCpu(graph_, devices);
  const auto is_elsewhere = [first = Devices::CpuName(0)](const auto& node) { return node->device != first; };
  if (std::ranges::any_of(graph_.nodes(), is_elsewhere)) Partition(graph_, devices);
  TakeGpus(devices, session);
  program_ = Compile(graph_, gpus_.empty() ? nullptr : &devices, session, optimize);
}

void Plan::TakeGpus(Devices& devices, SessionState& session) {
  for (const auto& node : graph_.nodes()) {
    if (IsOnCpu(*node)) continue;
    Device* gpu = &devices.Gpu(Devices::IndexOf(node->device));
    if (std::ranges::count(gpus_, gpu) == 0) {
      gpus_.push_back(gpu);
      gpu_names_.push_back(node->device);
    }
    if (IsVariable(*node))
      static_cast<VariableState&>(*VariableHandle(session, *node).scalar<Handle>().get()).MoveTo(gpu);
  }
  if (!gpus_.empty()) devices.DropUnusedConstants();
}

void Plan::Run(const Executor::Setting& setting, std::span<const Tensor* const> feeds,
               std::span<Tensor> results) const {
  if (feeds.size() != program_.feeds.size()) {
    throw InvalidArgument("the run was prepared for ", program_.feeds.size(), " feeds, but was given ", feeds.size());
  }
  for (size_t i = 0; i < feeds.size(); ++i) CheckFeed(*program_.feeds[i].node, *feeds[i]);
  const auto executor = executors_.Borrow([&] { return std::make_unique<Executor>(program_); });
  if (gpus_.empty()) return executor->Run(setting, nullptr, feeds, results);

  GpuRuns runs(gpus_, setting.memory_limit);
  try {
    executor->Run(setting, &runs, feeds, results);
  } catch (const Error&) {
    runs.Finish();  // A kernel that was still queued may have failed first.
    throw;
  }
  runs.Finish();
  RunMetadata* metadata = setting.options.metadata;
  for (size_t i = 0; metadata && i < gpus_.size(); ++i) metadata->peak_bytes[gpu_names_[i]] = runs.peak_bytes(i);
}

}  // namespace sluice::internal
