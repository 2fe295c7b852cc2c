// What `sluice train` prints.
#pragma once

#include <optional>

#include "cli/terminal.h"
#include "sluice/trainer.h"

namespace sluice::cli {

// `ranks` is how many share each batch.
void PrintPlan(const train::TrainPlan& plan, const train::TrainOptions& options, int ranks);

class StepPrinter {
 public:
  explicit StepPrinter(int64_t log_every) : log_every_(log_every) {}

  void Start(const train::TrainPlan& plan);
  void Print(const train::StepReport& step);
  void Finish() { progress_.reset(); }

 private:
  const int64_t log_every_;
  int64_t first_step_ = 0;
  std::optional<Progress> progress_;
};

void PrintValidation(int64_t step, const std::vector<MetricValue>& metrics);
void PrintResult(const train::TrainResult& result, int ranks, bool json);

}  // namespace sluice::cli
