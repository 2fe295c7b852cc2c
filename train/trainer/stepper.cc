#include "train/trainer/stepper.h"

#include <algorithm>
#include <cmath>

#include "core/copy.h"
#include "distributed/world/world.h"
#include "io/text.h"
#include "model/analysis/lists.h"
#include "model/analysis/wording.h"
#include "sluice/op_traits.h"
#include "train/trainer/modes.h"

namespace sluice::internal {
namespace {

// The handles of the scalar bools that `roots` read and never write.
std::vector<Output> SwitchesAmongVariables(const Graph& graph, const std::vector<Operation>& roots) {
  const std::vector<Operation> needed = Ancestors(graph, roots);
  const std::vector<Variable> written = VariablesWrittenBy(graph, roots, {});
  std::vector<Output> handles;
  for (const Variable& variable : graph.variables()) {
    if (variable.dtype() != DType::kBool || variable.shape().rank() != 0) continue;
    if (std::ranges::count(needed, variable.handle.op()) &&
        !std::ranges::count(written, variable.handle, &Variable::handle))
      handles.push_back(variable.handle);
  }
  return handles;
}

}  // namespace

ModelInputs WithLabels(ModelInputs inputs, const Objective& objective, const std::optional<InputValues>& labels) {
  if (labels) inputs.data.push_back({objective.labels(), *labels});
  return inputs;
}

Stepper::Stepper(const Model& model, Objective& objective, const ModelInputs& given, const train::TrainOptions& options,
                 const Team& team)
    : model_(model),
      objective_(objective),
      options_(options),
      team_(team),
      feeds_(model, given),
      targets_(objective.step()),
      total_steps_(options.steps) {
  FeedFlags(given);
  inputs_ = feeds_.inputs;
  if (!given.data.empty()) {
    data_.emplace(model, WithLabels(given, objective, options.labels), model.anatomy().InputsOf(roots(), inputs_),
                  team.size());
    inputs_ = Joined(inputs_, data_->inputs());
  }
  team.CheckSameInputs(feeds_, data_);
  if (data_) SplitData(given.batch);
  objective.AddOptimizer(total_steps_);
  side_updates_ = FindSideUpdates(model, objective, inputs_);
  targets_ = Joined(objective.step(), side_updates_.to_run);
  step_ = model.Prepare(inputs_, TensorsOf(objective.metrics()), targets_);
}

std::vector<Operation> Stepper::roots() const { return Joined(NodesOf(objective_.metrics()), targets_); }

void Stepper::FeedFlags(const ModelInputs& given) {
  std::vector<Operation> needed = roots();
  for (const Output update : model_.graph()->collection("update_ops")) needed.push_back(update.op());
  // A gradient runs both sides of some choices, so the loss shows better than the step what a flag does.
  const std::vector<Operation> results = objective_.loss() ? std::vector{objective_.loss().op()} : objective_.step();
  const std::vector<Output> inputs = model_.anatomy().InputsOf(needed, NamedInputs(model_, given.data));
  flags_ = FindTrainingFlags(model_, Joined(inputs, SwitchesAmongVariables(*model_.graph(), needed)), results);
  for (const train::TrainingFlag& flag : flags_) {
    if (feeds_.Has(flag.input)) continue;
    if (IsPlaceholder(flag.input)) feeds_.Set(flag.input, FlagValue(flag.input, flag.in_steps));
    fed_flags_.push_back(flag);
  }
}

// Variables are the only state that the ranks keep alike.
void Stepper::CheckCanBeShared() const {
  for (const Operation op : Ancestors(*model_.graph(), roots(), inputs_)) {
    const Node& node = NodeOf(op);
    if (node.inputs.empty() || node.input_arg(0).name != "table_handle" || !node.Has(Effect::kWritesState)) continue;
    throw Unimplemented("each step changes a lookup table, in ", node.Describe(),
                        ", and ranks can't share a table; train this model in one process");
  }
}

BatchReduction Stepper::ReductionOfLoss(const BatchAnalysis& analysis) const {
  using enum BatchReduction;
  if (options_.loss_reduction) return *options_.loss_reduction == train::LossReduction::kSum ? kSum : kMean;
  const std::string option = OptionName(model_.messages(), "loss_reduction");
  if (!objective_.loss()) {
    throw InvalidArgument("the graph doesn't show what '", objective_.step()[0].name(), "' minimises, so it is not ",
                          "known whether to sum or average the ranks' gradients; name the loss with ",
                          OptionName(model_.messages(), "loss"), ", or say which with ", option, " mean or sum");
  }
  // The loss that the caller named may be only a figure to watch.
  const Output minimised = objective_.is_authors() ? model_.anatomy().LossOf(objective_.step()[0]) : Output();
  const bool is_scalar = minimised && minimised.shape().rank() == 0;
  if (const BatchReduction shown = is_scalar ? analysis.OfLoss(minimised) : kUnknown; shown == kMean || shown == kSum)
    return shown;
  return analysis.MeanOrSum(objective_.loss(),
                            StrCat("make it a mean, or say which to take with ", option, " mean or sum"));
}

void Stepper::ShareAmongRanks() {
  CheckCanBeShared();
  const std::vector<Output> data = data_ ? data_->inputs() : std::vector<Output>();
  const std::vector<Output> metrics = TensorsOf(objective_.metrics());
  const BatchAnalysis analysis(*model_.graph(), data);
  SharedStepOptions shared{.reduction = ReductionOfLoss(analysis), .data = data};
  for (const Output metric : metrics) reductions_.push_back(analysis.Of(metric));
  if (objective_.loss() && options_.loss_reduction && objective_.loss().shape().rank() <= 0)
    reductions_[0] = shared.reduction;

  std::vector<Output> exact = metrics;
  if (objective_.is_authors()) exact.push_back(model_.anatomy().LossOf(objective_.step()[0]));
  std::erase(exact, Output());
  shared.pooled = analysis.TotalsToPool(exact);
  std::vector<Operation> updates = targets_;
  std::ranges::copy_if(metrics, std::back_inserter(updates),
                       [&](Operation op) { return model_.anatomy().HasSideEffects(op); });
  step_ =
      model_.Prepare(inputs_, metrics, {SharedStep(Scope(model_.graph()).WithName("shared_step"), updates, shared)});
}

void Stepper::SplitData(int64_t batch_asked) {
  training_ = data_->all();
  if (options_.val_split > 0) {
    // A folder lists its examples class by class, so the split is at random unless all order is to be kept.
    const Dataset all = options_.no_shuffle ? data_->all() : data_->all().Shuffled(~options_.seed);
    const int64_t held = std::max<int64_t>(1, std::llround(options_.val_split * static_cast<double>(all.size())));
    training_ = all.Slice(0, all.size() - held);
    held_back_ = all.Slice(all.size() - held, all.size());
  }
  batch_size_ = data_->batch_size() * (data_->is_fixed() ? team_.size() : 1);
  if (batch_size_ != data_->batch_size() && batch_asked != batch_size_) {
    Tell(model_, StrCat("the graph fixes each rank's batch at ", data_->batch_size(), ", so a step takes ", batch_size_,
                        " examples"));
  }
  const int64_t count = training_->size(), left_over = count % batch_size_;
  whole_batches_ = options_.drop_remainder || data_->is_fixed();
  steps_per_epoch_ = count / batch_size_ + int{!whole_batches_ && left_over != 0};
  if (steps_per_epoch_ == 0) {
    throw InvalidArgument("there are ", count, " examples to train on, which is too few for a batch of ", batch_size_);
  }
  if (!options_.drop_remainder && whole_batches_ && left_over != 0) {
    Tell(model_, StrCat("the graph takes batches of exactly ", batch_size_, ", so each epoch leaves out ",
                        Plural(left_over, "example")));
  }
  if (options_.steps == 0)
    total_steps_ = std::clamp<int64_t>(options_.epochs, 1, INT64_MAX / steps_per_epoch_) * steps_per_epoch_;
}

Dims Stepper::order() const {
  if (!data_) return {0};
  return {training_->size(), batch_size_, options_.no_shuffle ? -1 : static_cast<int64_t>(options_.seed)};
}

bool Stepper::IsFinished(const Position& position) const {
  if (options_.steps > 0) return position.step >= options_.steps;
  return position.epoch >= std::max<int64_t>(1, options_.epochs);
}

DataBatch Stepper::NextBatch(Position& position) {
  if (!data_) return {.size = 1};
  const auto move_to_next_epoch_if_spent = [&] {
    if (training_->size() - position.example >= (whole_batches_ ? batch_size_ : 1)) return;
    position.example = 0;
    ++position.epoch;
  };
  move_to_next_epoch_if_spent();  // A resumed run may have been given less data.
  if (std::exchange(shuffled_for_, position.epoch) != position.epoch) {
    constexpr uint64_t kEpochStride = 0x9e3779b97f4a7c15;  // Keeps the epochs of nearby seeds apart.
    shuffled_ = options_.no_shuffle ? *training_ : training_->Shuffled(options_.seed + kEpochStride * position.epoch);
  }
  DataBatch batch = team_.ReadShare(*data_, *shuffled_, position.example, batch_size_);
  position.example += batch.size;
  move_to_next_epoch_if_spent();
  return batch;
}

Stepper::Result Stepper::Step(Position& position, const RunOptions& options) {
  const DataBatch batch = NextBatch(position);
  const ScopedMode mode(model_.session(), flags_, /*training=*/true);
  Result result{.examples = batch.size};
  for (const Tensor& value : (*step_)(Joined(feeds_.values, batch.values), options))
    result.metrics.push_back(MeanOf(value));
  if (team_.size() > 1) result.metrics = OfWholeBatch(std::move(result.metrics));
  ++position.step;
  return result;
}

std::vector<double> Stepper::OfWholeBatch(std::vector<double> metrics) const {
  metrics.push_back(World::Get().share);
  std::vector<double> whole(reductions_.size());
  for (const std::vector<double>& part : team_.Exchange("the metrics of a step", metrics)) {
    const double share = part.back();
    for (size_t i = 0; i < whole.size() && share > 0; ++i)
      whole[i] += part[i] * (reductions_[i] == BatchReduction::kSum ? 1 : share);
  }
  return whole;
}

// What a step has to say about NaNs, or nothing. Each rank takes it alone, since only some may stop.
std::string Stepper::CheckedStep(Position position) {
  const std::vector<Tensor> values = Joined(feeds_.values, NextBatch(position).values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!AllFinite(values[i])) return StrCat("the data for '", ShortName(inputs_[i]), "' hold one");
  }
  RunOptions options = options_.run;
  options.check_numerics = true;
  const ScopedMode mode(model_.session(), flags_, /*training=*/true);
  try {
    model_.Prepare(inputs_, TensorsOf(objective_.metrics()), targets_)(values, options);
  } catch (const Error& error) {
    return StrCat("the first came in step ", position.step + 1, ", from ", error.message());
  }
  return "";
}

std::string Stepper::Diagnose(const Snapshot& good, int64_t failed_step) {
  Session& session = model_.session();
  good.Restore(session);
  const std::vector<std::string> at_first = NotFinite(session);
  // The step before may have spoilt a variable, with a loss that was still finite.
  Position position = good.position();
  while (position.step + 2 < failed_step) Step(position, options_.run);
  if (position.step + 1 < failed_step) {
    const Snapshot before(session, model_.graph()->variables(), position);
    Step(position, options_.run);
    if (NotFinite(session) != at_first) {
      before.Restore(session);
      position = before.position();
    }
  }
  const std::vector<std::string> spoilt = NotFinite(session);
  std::string cause = team_.FirstText("the search for a NaN", CheckedStep(position));
  if (!cause.empty()) return cause;
  return spoilt.empty() ? "a constant of the graph holds one" : "these variables hold one: " + JoinNames(spoilt);
}

}  // namespace sluice::internal
