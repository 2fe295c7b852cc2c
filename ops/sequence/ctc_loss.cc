// The negative log probability of a labelling, over all its alignments. The last class is the blank.
#include <algorithm>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/sequence/ctc.h"

namespace sluice::internal {
namespace {

void LossShape(ShapeContext& c) {
  const PartialShape logits = c.InputOfRank(0, 3);
  c.Merge(c.InputOfRank(1, 2), {c.InputOfRank(2, 1).dim(0), 2});
  const Dim batch = c.Merge(logits.dim(1), c.InputOfRank(3, 1).dim(0));
  if (batch.Is(0)) throw InvalidArgument("the batch must not be empty");
  c.set_output(0, {batch});
  c.set_output(1, logits.WithDim(1, batch));
}

// The labels of each sequence, as they were given.
std::vector<Dims> ReadLabels(KernelContext& k, int64_t batch) {
  const Indices indices(k, 1), values(k, 2);
  std::vector<Dims> labels(batch);
  std::pair<int64_t, int64_t> last = {0, -1};
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::pair place = {indices[2 * i], indices[2 * i + 1]};
    if (place <= last || place.first >= batch || place.second < 0) {
      throw InvalidArgument("labels_indices[", i, "] = ", Dims{place.first, place.second},
                            " is out of order, or outside the batch of ", batch);
    }
    labels[place.first].push_back(values[i]);
    last = place;
  }
  for (int64_t i = 0; i < batch; ++i) {
    if (labels[i].empty()) throw InvalidArgument("sequence ", i, " has no labels");
  }
  return labels;
}

// The states that an alignment passes through: the labels, with a blank around each. A blank among the given labels
// ends them.
Dims States(const Dims& labels, int64_t blank, bool collapse) {
  Dims states = {blank};
  bool ended = false;
  for (int i = 0; i < labels.size(); ++i) {
    if (collapse && i > 0 && labels[i] == labels[i - 1]) continue;
    if (labels[i] < 0 || (ended && labels[i] < blank)) {
      throw InvalidArgument("labels must be in [0, ", blank, "), but are ", labels);
    }
    ended |= labels[i] >= blank;
    if (!ended) states.append(Dims{labels[i], blank});
  }
  return states;
}

// For each time and state, the log probability of the paths that arrive there, before that time's own class.
// With `backward`, of those that leave from there to the end.
std::vector<double> Paths(const Dims& states, std::span<const double> log_p, int64_t classes, bool merge,
                          bool backward) {
  const int64_t count = states.size(), length = std::ssize(log_p) / classes, blank = states[0];
  const int64_t direction = backward ? -1 : 1;
  std::vector<double> paths(length * count, kLogZero);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t t = backward ? length - 1 - step : step, before = t - direction;
    const auto from = [&](int64_t u) { return paths[before * count + u] + log_p[before * classes + states[u]]; };
    for (int64_t passed = 0; passed < std::min(count, 2 * step + 2); ++passed) {
      const int64_t u = backward ? count - 1 - passed : passed;
      double sum = 0;
      if (step > 0) sum = merge || states[u] == blank ? from(u) : kLogZero;
      if (step > 0 && passed > 0) sum = LogSum(sum, from(u - direction));
      if (step > 0 && passed > 1 && states[u] != blank && !(merge && states[u] == states[u - 2 * direction])) {
        sum = LogSum(sum, from(u - 2 * direction));
      }
      paths[t * count + u] = sum;
    }
  }
  return paths;
}

// Writes one sequence's share of `gradient`, and returns its loss.
double SequenceLoss(const Logits& logits, int64_t sequence, const Dims& states, bool merge,
                    std::span<double> gradient) {
  const int64_t length = logits.length(sequence), classes = logits.classes(), count = states.size();
  std::vector<double> log_p(length * classes);
  for (int64_t t = 0; t < length; ++t) logits.LogSoftmax(t, sequence, &log_p[t * classes]);
  const std::vector<double> arriving = Paths(states, log_p, classes, merge, false);
  const std::vector<double> leaving = Paths(states, log_p, classes, merge, true);
  const auto through = [&](int64_t t, int64_t u) {
    return arriving[t * count + u] + log_p[t * classes + states[u]] + leaving[t * count + u];
  };
  double total = kLogZero;
  for (int64_t u = 0; u < count; ++u) total = LogSum(total, through(0, u));
  for (int64_t t = 0; t < length; ++t) {
    double* row = &gradient[(t * logits.batch() + sequence) * classes];
    for (int64_t i = 0; i < classes; ++i) row[i] = std::exp(log_p[t * classes + i]);
    for (int64_t u = 0; u < count && total != kLogZero; ++u) row[states[u]] -= std::exp(through(t, u) - total);
  }
  return -total;
}

void LossCpu(KernelContext& k) {
  const Logits logits(k, 3, Code::kInvalidArgument);
  const std::vector<Dims> labels = ReadLabels(k, logits.batch());
  Tensor loss = Tensor::Zeros(DType::kDouble, k.output_shape(0));
  Tensor gradient = k.Allocate(DType::kDouble, k.output_shape(1));
  FillWithZeros(gradient, k.pool());
  k.pool().ParallelFor(logits.batch(), 200 * gradient.size() / logits.batch(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Dims states = States(labels[i], logits.classes() - 1, k.attr<bool>("preprocess_collapse_repeated"));
      const bool too_long = labels[i].size() > logits.length(i);
      if (too_long && !k.attr<bool>("ignore_longer_outputs_than_inputs")) {
        throw InvalidArgument("sequence ", i, " has ", labels[i].size(), " labels, but only ", logits.length(i),
                              " steps; set ignore_longer_outputs_than_inputs to skip it");
      }
      if (too_long || logits.length(i) == 0) continue;
      loss.mutable_values<double>()[i] =
          SequenceLoss(logits, i, states, k.attr<bool>("ctc_merge_repeated"), gradient.mutable_values<double>());
    }
  });
  k.set_output(0, Converted(k, loss, k.output_type(0)));
  k.set_output(1, Converted(k, gradient, k.output_type(1)));
}

}  // namespace

void RegisterCtcLossOps(OpRegistry& registry) {
  Define(registry, "CTCLoss", {"inputs: T", "labels_indices: int64", "labels_values: int32", "sequence_length: int32"},
         {"loss: T", "gradient: T"},
         {"T: {float, double} = float", "preprocess_collapse_repeated: bool = false", "ctc_merge_repeated: bool = true",
          "ignore_longer_outputs_than_inputs: bool = false"})
      .Shape(LossShape)
      .Cpu(LossCpu);
}

}  // namespace sluice::internal
