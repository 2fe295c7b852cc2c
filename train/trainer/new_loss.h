#pragma once

#include "sluice/trainer.h"

namespace sluice::internal {

struct NewLoss {
  Output loss, labels;
  Output accuracy;             // Null for a regression.
  std::vector<Variable> head;  // The weights of the new head, if there is one.
};

// Adds to the model's graph a loss that compares `options.output`, or a new head on it, with a placeholder for labels.
NewLoss AddLoss(const Model& model, const train::TrainOptions& options);

}  // namespace sluice::internal
