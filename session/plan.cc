#include "session/plan.h"

#include <algorithm>

#include "session/compile.h"
#include "session/partition.h"
#include "session/passes/passes.h"

namespace sluice::internal {
namespace {

void CheckFeed(const Node& node, const Tensor& value) {
  const TensorInfo& wanted = node.outputs[0];
  if (!value) throw InvalidArgument("the tensor fed to '", node.name, "' holds no value");
  // An op that sluice lacks may leave its outputs' types open.
  if (value.dtype() != wanted.dtype && wanted.dtype != DType::kInvalid) {
    throw InvalidArgument("'", node.name, "' takes ", wanted.dtype, ", but was fed ", value.dtype());
  }
  const auto fits = [](int64_t size, int64_t found) { return size < 0 || size == found; };
  if (wanted.shape.has_rank() && !std::ranges::equal(wanted.shape.dims(), value.shape().dims(), fits)) {
    throw InvalidArgument("'", node.name, "' takes shape ", wanted.shape, ", but was fed shape ", value.shape());
  }
}

}  // namespace

Plan::Plan(const Graph& graph, const Request& request, Placer& placer, SessionState& session, bool optimize)
    : graph_(graph, request) {
  placer.Place(graph_, graph);
  if (optimize) {
    Optimize(graph_);
  } else {
    LowerAccumulateN(graph_);
  }
  if (placer.devices().size() > 1) Partition(graph_);
  program_ = Compile(graph_, placer, session, optimize);
}

void Plan::Run(const Executor::Setting& setting, std::span<const Tensor* const> feeds,
               std::span<Tensor> results) const {
  if (feeds.size() != program_.feeds.size()) {
    throw InvalidArgument("the run was prepared for ", program_.feeds.size(), " feeds, but was given ", feeds.size());
  }
  for (size_t i = 0; i < feeds.size(); ++i) CheckFeed(*program_.feeds[i].node, *feeds[i]);
  executors_.Borrow([&] { return std::make_unique<Executor>(program_); })->Run(setting, feeds, results);
}

}  // namespace sluice::internal
