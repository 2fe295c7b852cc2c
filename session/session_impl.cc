#include "session/session_impl.h"

#include <cstdlib>

#include "ops/state/state.h"
#include "session/partition.h"

namespace sluice::internal {

SessionImpl::SessionImpl(std::shared_ptr<const Graph> graph, const SessionOptions& options)
    : graph_(graph ? std::move(graph) : throw InvalidArgument("a Session needs a graph")),
      options_(options),
      state_(options.seed),
      placer_(options, *graph_) {
  if (!options_.pool) options_.pool = std::make_shared<ThreadPool>(options.threads);
  if (const char* setting = std::getenv("SLUICE_OPTIMIZE"); setting && std::string_view(setting) == "0") {
    options_.optimize = false;
  }
}

VariableState& SessionImpl::StateOf(const Variable& variable) {
  const Node* node = variable.handle.op().node();
  if (!node || node->graph != graph_.get() || !IsVariable(*node)) {
    throw InvalidArgument("'", variable.handle.name(), "' is not a variable of this session's graph");
  }
  return static_cast<VariableState&>(*VariableHandle(state_, *node).scalar<Handle>().get());
}

std::shared_ptr<const Plan> SessionImpl::PlanFor(const Request& request) {
  std::shared_ptr<const Plan> plan = plans_.Find(request);
  if (!plan) {
    plan = std::make_shared<const Plan>(*graph_, request, placer_, state_, options_.optimize);
    plans_.Insert(request, plan);
  }
  return plan;
}

void SessionImpl::RunOnce(std::span<const Operation> targets) {
  Run(Plan(*graph_, {.targets = targets}, placer_, state_, false), {}, {}, {});
}

void SessionImpl::Run(const Plan& plan, std::span<const Tensor* const> feeds, std::span<Tensor> results,
                      const RunOptions& options) {
  const auto arenas = arenas_.Borrow([&] {
    auto fresh = std::make_unique<Arenas>(options_.cpu_devices);
    for (Arena::Pointer& arena : *fresh) arena = Arena::Create();
    return fresh;
  });
  for (const Arena::Pointer& arena : *arenas) arena->BeginRun(options_.memory_limit);
  if (options.metadata) *options.metadata = {};

  const auto timeout = options.timeout.count() > 0 ? options.timeout : options_.timeout;
  plan.Run({state_, *options_.pool, *arenas, options, timeout, options_.memory_limit}, feeds, results);

  if (!options.metadata) return;
  for (int i = 0; i < options_.cpu_devices; ++i)
    options.metadata->peak_bytes[Devices::CpuName(i)] = (*arenas)[i]->peak_bytes();
  if (options.partition_graphs) options.metadata->partition_graphs = PartitionGraphs(plan.graph());
}

}  // namespace sluice::internal
