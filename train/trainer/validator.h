#pragma once

#include <optional>
#include <vector>

#include "train/trainer/stepper.h"

namespace sluice::internal {

// Averages the metrics over examples that training doesn't see, with the training flags turned off.
class Validator {
 public:
  Validator(const Model& model, const Objective& objective, const Stepper& stepper, const ModelInputs& given,
            const train::TrainOptions& options, const Team& team);

  // Leaves no mark on the variables or the random streams, so that the model learns nothing from these examples, and
  // training goes the same way wherever it is stopped.
  std::vector<double> Run() const;

 private:
  const Model& model_;
  const Team& team_;
  const std::vector<train::TrainingFlag> flags_;
  std::optional<BoundData> own_data_;
  const BoundData* data_;
  std::optional<Dataset> examples_;
  std::vector<Variable> written_;  // By computing the metrics.
  std::optional<Evaluator> evaluator_;
};

}  // namespace sluice::internal
