#pragma once

#include <functional>
#include <vector>

#include "model/analysis/inputs.h"

namespace sluice::internal {

// The mean of a tensor's elements. NaN if it has none.
double MeanOf(const Tensor& tensor);
// Throws kInvalidArgument unless it is a tensor of real numbers or bools.
void CheckIsMetric(const NamedOutput& metric);
std::vector<MetricValue> WithNames(const std::vector<NamedOutput>& metrics, const std::vector<double>& values);

// Averages tensors over examples, with each batch weighted by its size.
class Evaluator {
 public:
  // `data` must outlive it.
  Evaluator(const Model& model, FixedFeeds feeds, const BoundData& data, const std::vector<NamedOutput>& metrics,
            RunOptions options);

  // `examples` are the data's, or a part of them.
  std::vector<double> Run(const Dataset& examples,
                          const std::function<void(int64_t done, int64_t total)>& on_progress = {}) const;

 private:
  std::vector<double> MeansOf(const DataBatch& batch) const;

  const FixedFeeds feeds_;
  const BoundData& data_;
  const size_t metrics_;
  const RunOptions options_;
  const Callable step_;
};

}  // namespace sluice::internal
