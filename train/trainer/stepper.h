#pragma once

#include <optional>
#include <vector>

#include "cli/inputs.h"
#include "cli/objective.h"
#include "cli/train_state.h"
#include "distributed/steps/batch_reduction.h"

namespace sluice::cli {

// Takes training steps. What each one is fed follows from its Position alone, so any can be taken again.
class Stepper {
 public:
  struct Result {
    int64_t examples = 0;
    std::vector<double> metrics;
  };

  // Reads the data, holds a part back if asked to, and completes the objective.
  Stepper(OpenModel& model, Objective& objective, const TrainFlags& flags, uint64_t seed);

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
  const std::optional<Data>& data() const { return data_; }
  const std::optional<Dataset>& held_back() const { return held_back_; }

 private:
  void SplitData();
  Batch NextBatch(Position& position);
  std::vector<double> OfWholeBatch(std::vector<double> metrics) const;
  std::string CheckedStep(Position position);

  OpenModel& model_;
  const Objective& objective_;
  const TrainFlags& flags_;
  const uint64_t seed_;
  Feeds feeds_;
  std::optional<Data> data_;
  std::vector<Output> inputs_;  // Of the feeds, and then of the data.
  std::optional<Dataset> training_, held_back_, shuffled_;
  int64_t shuffled_for_ = -1;
  bool whole_batches_ = false;
  int64_t batch_size_ = 0;  // Of all the ranks together.
  int64_t steps_per_epoch_ = 0, total_steps_ = 0;
  std::optional<Callable> step_;
  std::vector<internal::BatchReduction> reductions_;  // Of the metrics, if there are other ranks.
};

// `flags` with `labels` among its data, as the source for the objective's placeholder.
InputFlags WithLabels(InputFlags flags, const Objective& objective, const std::string& labels);

}  // namespace sluice::cli
