#include "sluice/distributed.h"

#include <algorithm>

#include "distributed/steps/agreement.h"
#include "distributed/steps/batch_reduction.h"
#include "distributed/world/world.h"

namespace sluice {
namespace {

using internal::World;

internal::Portion TakeShare(int64_t examples) {
  if (examples < 1) throw InvalidArgument("an empty batch can't be shared among the ranks");
  World& world = World::Get();
  const internal::Portion mine = internal::PortionOf(examples, world.place().rank, world.place().size);
  world.share = static_cast<double>(mine.size()) / static_cast<double>(examples);
  return mine.size() > 0 ? mine : internal::Portion{0, 1};
}

}  // namespace

Ranks::Ranks() { World::Get().Join(); }
Ranks::~Ranks() { World::Get().Leave(/*failed=*/std::uncaught_exceptions() > 0); }

int Ranks::rank() const { return World::Get().place().rank; }
int Ranks::size() const { return World::Get().place().size; }

int Ranks::threads() const {
  const int each = static_cast<int>(std::thread::hardware_concurrency()) / World::Get().place().local_size;
  return std::clamp(each, 1, ThreadPool().size());
}

void Ranks::Abort(int status) const { World::Get().Abort(status); }
int Ranks::LaunchedProcesses() { return internal::LaunchedProcesses(); }

void Ranks::Synchronize(Session& session) const {
  if (size() == 1) return;
  internal::CheckRanksHaveSameGraph(*session.graph());
  for (const Variable& variable : session.graph()->variables()) {
    const bool sends = rank() == 0 && session.IsInitialized(variable);
    Tensor value = World::Get().FromFirstRank(StrCat("the broadcast of the variable '", variable.name(), "'"),
                                              sends ? session.GetVariable(variable) : Tensor());
    if (value && rank() != 0) session.SetVariable(variable, std::move(value));
  }
}

Dataset Ranks::Share(const Dataset& batch) const {
  const auto [begin, end] = TakeShare(batch.size());
  return batch.Slice(begin, end);
}

Tensor Ranks::Share(const Tensor& batch) const {
  if (batch.rank() == 0) throw InvalidArgument("a scalar has no rows to share among the ranks");
  const auto [begin, end] = TakeShare(batch.dim(0));
  return batch.Rows(begin, end);
}

namespace train {

DataParallel::DataParallel(const Ranks&, Optimizer& optimizer) : optimizer_(optimizer) {}

Operation DataParallel::Minimize(const Scope& s, Output loss, const MinimizeOptions& options) {
  const internal::BatchAnalysis analysis(*s.graph(), {});
  const internal::SharedStepOptions shared{
      .reduction = analysis.MeanOrSum(loss, "take the mean over the examples, or call ApplyGradients"),
      .pooled = analysis.TotalsToPool({loss})};
  return internal::SharedStep(s, {optimizer_.Minimize(s.Unnamed(), loss, options)}, shared);
}

Operation DataParallel::ApplyGradients(const Scope& s, const std::vector<VariableGradient>& gradients,
                                       const Variable& global_step) {
  return internal::SharedStep(s, {optimizer_.ApplyGradients(s.Unnamed(), gradients, global_step)}, {});
}

}  // namespace train
}  // namespace sluice
