#pragma once

#include <optional>
#include <vector>

#include "distributed/steps/batch_reduction.h"
#include "train/trainer/team.h"
#include "train/trainer/updates.h"

namespace sluice::internal {

// Takes training steps. What each one is fed follows from its Position alone, so any can be taken again.
class Stepper {
 public:
  struct Result {
    int64_t examples = 0;
    std::vector<double> metrics;
  };

  // Reads the data, holds a part back if asked to, and completes the objective.
  Stepper(const Model& model, Objective& objective, const ModelInputs& given, const train::TrainOptions& options,
          const Team& team);

  // From now on, the ranks take each step together. It adds a node, which is no part of what is saved.
  void ShareAmongRanks();

  // Takes the step at `position`, and moves that on.
  Result Step(Position& position, const RunOptions& options);
  bool IsFinished(const Position& position) const;
  // Takes the steps from `good` up to `failed` again, and says where a NaN or an infinity first came from.
  std::string Diagnose(const Snapshot& good, int64_t failed_step);

  // Exact unless examples differ in shape, which shortens batches.
  int64_t total_steps() const { return total_steps_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  Dims order() const;  // Whatever decides which examples a step gets.
  const FixedFeeds& feeds() const { return feeds_; }
  const std::optional<BoundData>& data() const { return data_; }
  const std::optional<Dataset>& held_back() const { return held_back_; }
  // The training flags, and those of them that the caller didn't feed.
  const std::vector<train::TrainingFlag>& flags() const { return flags_; }
  const std::vector<train::TrainingFlag>& fed_flags() const { return fed_flags_; }
  const SideUpdates& side_updates() const { return side_updates_; }
  const std::vector<Output>& inputs() const { return inputs_; }  // Of the feeds, and then of the data.
  std::vector<Operation> roots() const;                          // All that a step fetches and runs.

 private:
  void FeedFlags(const ModelInputs& given);
  void SplitData(int64_t batch_asked);
  DataBatch NextBatch(Position& position);
  void CheckCanBeShared() const;
  BatchReduction ReductionOfLoss(const BatchAnalysis& analysis) const;
  std::vector<double> OfWholeBatch(std::vector<double> metrics) const;
  std::string CheckedStep(Position position);

  const Model& model_;
  const Objective& objective_;
  const train::TrainOptions& options_;
  const Team& team_;
  FixedFeeds feeds_;
  std::vector<train::TrainingFlag> flags_, fed_flags_;
  std::optional<BoundData> data_;
  std::vector<Output> inputs_;
  SideUpdates side_updates_;
  std::vector<Operation> targets_;

  std::optional<Dataset> training_, held_back_, shuffled_;
  int64_t shuffled_for_ = -1;  // An epoch.
  bool whole_batches_ = false;
  int64_t batch_size_ = 0;  // Of all the ranks together.
  int64_t steps_per_epoch_ = 0, total_steps_ = 0;
  std::optional<Callable> step_;
  std::vector<BatchReduction> reductions_;  // Of the metrics, if there are other ranks.
};

// `inputs` with `labels`, if there are any, among its data, as the source for the objective's placeholder.
ModelInputs WithLabels(ModelInputs inputs, const Objective& objective, const std::optional<InputValues>& labels);

}  // namespace sluice::internal
