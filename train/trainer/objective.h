// What `sluice train` runs at each step.
#pragma once

#include <string>
#include <vector>

#include "cli/open_model.h"

namespace sluice::cli {

// Throws UsageError for flags that contradict each other.
void CheckTrainFlags(const TrainFlags& flags);

// The loss, and the nodes that lower it: the model's own, or new ones that are added to its graph.
class Objective {
 public:
  // Finds or builds the loss. `resumed` says that the graph is one that an earlier run saved, with all that it added.
  Objective(OpenModel& model, const CommonFlags& common, const TrainFlags& flags, bool resumed);

  // Adds the new optimizer, if there is to be one. That waits for the data, since a schedule needs the count of steps.
  void AddOptimizer(int64_t total_steps);

  // The loss first, if it is known.
  const std::vector<Named>& metrics() const { return metrics_; }
  bool has_loss() const { return static_cast<bool>(loss_); }
  const std::vector<Operation>& updates() const { return updates_; }
  // The placeholder that takes --labels. Null if there is none.
  Output labels() const { return labels_; }

 private:
  void FindOwnUpdates(const CommonFlags& common);
  void AddLoss();
  Output AddHead(Output features);
  Output AddSoftmaxLoss(const Scope& s, Output logits);
  std::vector<Variable> VariablesToTrain() const;

  OpenModel& model_;
  const TrainFlags& flags_;
  Output loss_, labels_, accuracy_;
  std::vector<Variable> head_;
  std::vector<Named> metrics_;
  std::vector<Operation> updates_;
};

// Minimises `loss` over `variables` with the optimizer, schedule and clipping that the flags describe.
Operation AddNewOptimizer(const Scope& s, const TrainFlags& flags, int64_t total_steps, Output loss,
                          const std::vector<Variable>& variables);
// Throws UsageError if the optimizer's options or the schedule are malformed.
void CheckOptimizerFlags(const TrainFlags& flags);

}  // namespace sluice::cli
