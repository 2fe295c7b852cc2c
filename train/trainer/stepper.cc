#include "cli/train_steps.h"

#include <algorithm>
#include <cmath>

#include "cli/evaluator.h"
#include "cli/train_ranks.h"
#include "core/copy.h"
#include "distributed/world/world.h"
#include "io/text.h"

namespace sluice::cli {

InputFlags WithLabels(InputFlags flags, const Objective& objective, const std::string& labels) {
  if (!labels.empty()) flags.data.push_back(StrCat(objective.labels().name(), "=", labels));
  return flags;
}

Stepper::Stepper(OpenModel& model, Objective& objective, const TrainFlags& flags, uint64_t seed)
    : model_(model),
      objective_(objective),
      flags_(flags),
      seed_(seed),
      feeds_(model, flags.inputs),
      inputs_(feeds_.inputs),
      total_steps_(flags.steps) {
  std::ranges::for_each(objective.metrics(), CheckIsMetric);
  if (!flags.inputs.data.empty()) {
    const std::vector<Operation> roots = Joined(NodesOf(objective.metrics()), objective.updates());
    data_.emplace(model, WithLabels(flags.inputs, objective, flags.labels), model.anatomy().InputsOf(roots, inputs_));
    inputs_ = Joined(inputs_, data_->inputs());
  }
  CheckSameInputs(feeds_, data_);
  if (data_) SplitData();
  objective.AddOptimizer(total_steps_);
  step_ = model.Prepare(inputs_, TensorsOf(objective.metrics()), objective.updates());
}

void Stepper::ShareAmongRanks() {
  const std::vector<Output> data = data_ ? data_->inputs() : std::vector<Output>();
  const std::vector<Output> metrics = TensorsOf(objective_.metrics());
  reductions_ = internal::BatchReductionsOf(metrics, data);
  bool sums = flags_.loss_reduction == "sum";
  if (objective_.has_loss() && flags_.loss_reduction.empty()) {
    sums = internal::SumsExamples(metrics[0], data, "make it a mean, or accept that with --loss-reduction mean or sum");
  } else if (objective_.has_loss() && metrics[0].shape().rank() <= 0) {
    reductions_[0] = sums ? internal::BatchReduction::kSum : internal::BatchReduction::kMean;
  }
  std::vector<Operation> updates = objective_.updates();
  std::ranges::copy_if(metrics, std::back_inserter(updates),
                       [&](Operation op) { return model_.anatomy().HasSideEffects(op); });
  const Scope s = Scope(model_.impl().graph).WithName("shared_step");
  step_ = model_.Prepare(inputs_, metrics, {internal::SharedStep(s, updates, sums, data)});
}

void Stepper::SplitData() {
  training_ = data_->all();
  if (flags_.val_split > 0) {
    // A folder lists its examples class by class, so the split is at random unless all order is to be kept.
    const Dataset all = flags_.no_shuffle ? data_->all() : data_->all().Shuffled(~seed_);
    const int64_t held = std::max<int64_t>(1, std::llround(flags_.val_split * static_cast<double>(all.size())));
    training_ = all.Slice(0, all.size() - held);
    held_back_ = all.Slice(all.size() - held, all.size());
  }
  batch_size_ = data_->batch_size() * (data_->is_fixed() ? RankCount() : 1);
  if (batch_size_ != data_->batch_size() && flags_.inputs.batch != batch_size_) {
    Note(StrCat("the graph fixes each rank's batch at ", data_->batch_size(), ", so a step takes ", batch_size_,
                " examples"));
  }
  const int64_t count = training_->size(), batch = batch_size_;
  whole_batches_ = flags_.drop_remainder || data_->is_fixed();
  steps_per_epoch_ = count / batch + int{!whole_batches_ && count % batch != 0};
  if (steps_per_epoch_ == 0) {
    throw InvalidArgument("there are ", count, " examples to train on, which is too few for a batch of ", batch);
  }
  if (!flags_.drop_remainder && whole_batches_ && count % batch != 0) {
    Note(StrCat("the graph takes batches of exactly ", batch, ", so each epoch leaves out ",
                Plural(count % batch, "example")));
  }
  if (flags_.steps == 0)
    total_steps_ = std::clamp<int64_t>(flags_.epochs, 1, INT64_MAX / steps_per_epoch_) * steps_per_epoch_;
}

Dims Stepper::order() const {
  if (!data_) return {0};
  return {training_->size(), batch_size_, flags_.no_shuffle ? -1 : static_cast<int64_t>(seed_)};
}

bool Stepper::IsFinished(const Position& position) const {
  return flags_.steps > 0 ? position.step >= flags_.steps : position.epoch >= std::max<int64_t>(1, flags_.epochs);
}

Batch Stepper::NextBatch(Position& position) {
  if (!data_) return {.size = 1};
  const auto move_to_next_epoch_if_spent = [&] {
    if (training_->size() - position.example >= (whole_batches_ ? batch_size_ : 1)) return;
    position.example = 0;
    ++position.epoch;
  };
  move_to_next_epoch_if_spent();  // A resumed run may have been given less data.
  if (std::exchange(shuffled_for_, position.epoch) != position.epoch) {
    constexpr uint64_t kEpochStride = 0x9e3779b97f4a7c15;  // Keeps the epochs of nearby seeds apart.
    shuffled_ = flags_.no_shuffle ? *training_ : training_->Shuffled(seed_ + kEpochStride * position.epoch);
  }
  Batch batch = RankCount() > 1 ? ReadShare(*data_, *shuffled_, position.example, batch_size_)
                                : data_->Read(*shuffled_, position.example);
  position.example += batch.size;
  move_to_next_epoch_if_spent();
  return batch;
}

Stepper::Result Stepper::Step(Position& position, const RunOptions& options) {
  const Batch batch = NextBatch(position);
  Result result{.examples = batch.size};
  for (const Tensor& value : (*step_)(Joined(feeds_.values, batch.values), options))
    result.metrics.push_back(MeanOf(value));
  if (RankCount() > 1) result.metrics = OfWholeBatch(std::move(result.metrics));
  ++position.step;
  return result;
}

std::vector<double> Stepper::OfWholeBatch(std::vector<double> metrics) const {
  metrics.push_back(internal::World::Get().share);
  std::vector<double> whole(reductions_.size());
  for (const std::vector<double>& part : Exchange("the metrics of a step", metrics)) {
    const double share = part.back();
    for (size_t i = 0; i < whole.size() && share > 0; ++i)
      whole[i] += part[i] * (reductions_[i] == internal::BatchReduction::kSum ? 1 : share);
  }
  return whole;
}

// What a step has to say about NaNs, or nothing. Each rank takes it alone, since only some may stop.
std::string Stepper::CheckedStep(Position position) {
  const std::vector<Tensor> values = Joined(feeds_.values, NextBatch(position).values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!internal::AllFinite(values[i])) return StrCat("the data for '", ShortName(inputs_[i]), "' hold one");
  }
  RunOptions options = model_.run_options();
  options.check_numerics = true;
  try {
    model_.Prepare(inputs_, TensorsOf(objective_.metrics()), objective_.updates())(values, options);
  } catch (const Error& error) {
    return StrCat("the first came in step ", position.step + 1, ", from ", error.message());
  }
  return "";
}

std::string Stepper::Diagnose(const Snapshot& good, int64_t failed_step) {
  Session& session = model_.session();
  good.Restore(session);
  const Strings at_first = NotFinite(session);
  // The step before may have spoilt a variable, with a loss that was still finite.
  Position position = good.position();
  while (position.step + 2 < failed_step) Step(position, model_.run_options());
  if (position.step + 1 < failed_step) {
    const Snapshot before(session, position);
    Step(position, model_.run_options());
    if (NotFinite(session) != at_first) {
      before.Restore(session);
      position = before.position();
    }
  }
  const Strings spoilt = NotFinite(session);
  const std::string cause = FirstText("the search for a NaN", CheckedStep(position));
  if (!cause.empty() || spoilt.empty()) return cause.empty() ? "a constant of the graph holds one" : cause;
  return "these variables hold one: " + internal::JoinNames(spoilt);
}

}  // namespace sluice::cli
