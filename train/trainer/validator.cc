#include "train/trainer/validator.h"

#include "model/analysis/lists.h"
#include "model/analysis/wording.h"
#include "train/trainer/modes.h"

namespace sluice::internal {

Validator::Validator(const Model& model, const Objective& objective, const Stepper& stepper, const ModelInputs& given,
                     const train::TrainOptions& options, const Team& team)
    : model_(model), team_(team), flags_(stepper.flags()) {
  if (objective.metrics().empty()) {
    throw InvalidArgument("there is nothing to validate; give ", OptionName(model.messages(), "loss"), " or ",
                          OptionName(model.messages(), "metric"));
  }
  const ModelInputs own{.data = options.val_data, .feed = options.val_feed, .image = given.image, .batch = given.batch};
  FixedFeeds feeds = stepper.feeds();
  for (const auto& [input, in_steps] : flags_) {
    if (IsPlaceholder(input)) feeds.Set(input, FlagValue(input, !in_steps));
  }
  const FixedFeeds overrides(model, own);
  for (size_t i = 0; i < overrides.inputs.size(); ++i) feeds.Set(overrides.inputs[i], overrides.values[i]);

  const std::vector<Operation> roots = NodesOf(objective.metrics());
  if (!own.data.empty()) {
    own_data_.emplace(model, WithLabels(own, objective, options.val_labels),
                      model.anatomy().InputsOf(roots, feeds.inputs), team.size());
  }
  team.CheckSameInputs(feeds, own_data_);
  data_ = own_data_ ? &*own_data_ : &*stepper.data();
  examples_ = own_data_ ? own_data_->all() : *stepper.held_back();
  written_ = VariablesWrittenBy(*model.graph(), roots, Joined(feeds.inputs, data_->inputs()));
  evaluator_.emplace(model, std::move(feeds), *data_, objective.metrics(), options.run);
}

std::vector<double> Validator::Run() const {
  const Snapshot before(model_.session(), written_);
  const ScopedMode mode(model_.session(), flags_, /*training=*/false);
  std::vector<double> means = team_.Evaluate(*evaluator_, *examples_, data_->batch_size());
  before.Restore(model_.session());
  return means;
}

}  // namespace sluice::internal
