#pragma once

#include "cli/commands.h"
#include "sluice/trainer.h"

namespace sluice::cli {

// Throws UsageError for a flag that is malformed.
train::TrainOptions ToTrainOptions(const CommonFlags& common, const TrainFlags& flags);

}  // namespace sluice::cli
