#pragma once

#include <vector>

#include "cli/inputs.h"
#include "cli/terminal.h"

namespace sluice::cli {

// The mean of a tensor's elements. NaN if it has none.
double MeanOf(const Tensor& tensor);
// Throws kInvalidArgument unless it is a tensor of real numbers or bools.
void CheckIsMetric(const Named& metric);

// Averages tensors over examples, with each batch weighted by its size.
class Evaluator {
 public:
  Evaluator(OpenModel& model, const Feeds& feeds, const Data& data, const std::vector<Named>& metrics);

  std::vector<double> Run(const Dataset& examples, Progress* progress = nullptr) const;

 private:
  std::vector<double> MeansOf(const Batch& batch) const;

  const OpenModel& model_;
  const Feeds& feeds_;
  const Data& data_;
  Callable step_;
};

}  // namespace sluice::cli
