#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "cli/evaluator.h"
#include "cli/json.h"
#include "io/data/array_file.h"

namespace sluice::cli {

double MeanOf(const Tensor& tensor) {
  const Tensor numbers = tensor.Cast(DType::kDouble);
  const std::span<const double> values = numbers.values<double>();
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

void CheckIsMetric(const Named& metric) {
  if (metric.tensor.index() >= 0 && IsPlain(metric.tensor.dtype()) && !IsComplex(metric.tensor.dtype())) return;
  throw InvalidArgument("'", metric.name, "' is ", TypeAndShape(metric.tensor), ", which cannot be averaged");
}

Evaluator::Evaluator(OpenModel& model, const Feeds& feeds, const Data& data, const std::vector<Named>& metrics)
    : model_(model),
      feeds_(feeds),
      data_(data),
      step_(model.Prepare(Joined(feeds.inputs, data.inputs()), TensorsOf(metrics))) {}

std::vector<double> Evaluator::MeansOf(const Batch& batch) const {
  std::vector<double> means;
  bool padding_counts = false;
  for (const Tensor& result : step_(Joined(feeds_.values, batch.values), model_.run_options())) {
    const bool by_example = result.rank() > 0 && result.dim(0) == batch.padded_size;
    means.push_back(MeanOf(by_example ? result.Rows(0, batch.size) : result));
    padding_counts = padding_counts || (!by_example && batch.padded_size % batch.size != 0);
  }
  if (!padding_counts) return means;
  // The graph has averaged over the copies that fill its fixed batch. A batch of one example's copies is fair to it.
  std::ranges::fill(means, 0);
  for (int64_t row = 0; row < batch.size; ++row) {
    Batch copies{.size = 1, .padded_size = batch.padded_size};
    for (const Tensor& value : batch.values) {
      copies.values.push_back(internal::GatherRows(value, std::vector<int64_t>(batch.padded_size, row)));
    }
    const std::vector<double> own = MeansOf(copies);
    for (size_t i = 0; i < means.size(); ++i) means[i] += own[i] / static_cast<double>(batch.size);
  }
  return means;
}

std::vector<double> Evaluator::Run(const Dataset& examples, Progress* progress) const {
  std::vector<double> totals;
  for (int64_t done = 0; done < examples.size();) {
    const Batch batch = data_.Read(examples, done);
    const std::vector<double> means = MeansOf(batch);
    totals.resize(means.size());
    for (size_t i = 0; i < means.size(); ++i) totals[i] += means[i] * static_cast<double>(batch.size);
    done += batch.size;
    if (progress) progress->Advance(done, batch.size);
    if (progress && progress->IsDue()) progress->Show(StrCat(done, "/", examples.size()));
  }
  for (double& total : totals) total /= static_cast<double>(examples.size());
  return totals;
}

void Eval(const CommonFlags& common, const EvalFlags& flags) {
  CheckInputFlags(flags.inputs);
  if (flags.inputs.data.empty()) throw UsageError("eval needs --data");
  OpenModel model(common);
  std::vector<Named> metrics;
  for (const std::string& name : flags.metrics) metrics.push_back(model.Result(name));
  for (const Output measure : flags.metrics.empty() ? model.anatomy().measures() : std::vector<Output>()) {
    if (measure.shape().rank() <= 0) metrics.push_back({ShortName(measure), measure});
  }
  if (metrics.empty()) {
    throw InvalidArgument("the graph has no evident loss or metric; choose tensors with --metric, such as",
                          ListTensors(model.anatomy().Candidates()));
  }
  std::ranges::for_each(metrics, CheckIsMetric);
  const Feeds feeds(model, flags.inputs);
  const Data data(model, flags.inputs, model.anatomy().InputsOf(NodesOf(metrics), feeds.inputs));
  const Evaluator evaluator(model, feeds, data, metrics);
  model.LoadWeights();

  Progress progress(data.all().size());
  const std::vector<double> means = evaluator.Run(data.all(), &progress);
  Json json = Json::Object();
  for (size_t i = 0; i < metrics.size(); ++i) {
    json.Set(metrics[i].name, means[i]);
    if (!common.json) Print(fmt::format("{}: {:.7g}\n", metrics[i].name, means[i]));
  }
  if (common.json) PrintRaw(Json::Object().Set("examples", data.all().size()).Set("metrics", json).Line());
}

}  // namespace sluice::cli
