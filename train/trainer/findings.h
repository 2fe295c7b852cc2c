#pragma once

#include "train/trainer/stepper.h"

namespace sluice::internal {

// What the steps will do, for the user to see before they start.
train::TrainPlan DescribeTraining(const Model& model, const Objective& objective, const Stepper& stepper);

}  // namespace sluice::internal
