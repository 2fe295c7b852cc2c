// Moving averages and streaming metrics.
#include "sluice/ops.h"
#include "sluice/train.h"
#include "train/slots.h"

namespace sluice::train {

MovingAverage::MovingAverage(double decay, Variable step) : decay_(decay), step_(step) {}

Operation MovingAverage::Apply(const Scope& scope, const std::vector<Variable>& variables) {
  const Scope s = scope.Unnamed().Nested("ExponentialMovingAverage");
  Output decay = ops::Const(s, decay_, DType::kDouble);
  if (step_) {
    const Output step = ops::Cast(s, step_, DType::kDouble);
    decay = ops::Minimum(s, decay, (1 + step) / (10 + step));
  }
  std::vector<Operation> updates;
  for (const Variable& variable : variables) {
    Variable& average = averages_[variable.handle.op().node()];
    if (!average) average = internal::VariableBeside(s, variable, "ExponentialMovingAverage", variable);
    const Output gap = ops::Sub(s, average, variable);
    updates.push_back(ops::AssignSub(s, average, gap * ops::Cast(s, 1 - decay, variable.dtype())));
  }
  return ops::Group(scope, updates);
}

Variable MovingAverage::Average(const Variable& variable) const {
  const auto found = averages_.find(variable.handle.op().node());
  if (found == averages_.end()) throw NotFound("'", variable.name(), "' has no moving average; give it to Apply first");
  return found->second;
}

Metric MeanMetric(const Scope& scope, const Input& values, const Input& weights) {
  const Scope s = scope.Nested("mean");
  // In float32, a count would stop growing at 16 million.
  const Tensor zero = Tensor::Scalar(0.0);
  const Variable total = ops::Variable(s.WithName("total"), zero, {.trainable = false, .local = true});
  const Variable count = ops::Variable(s.WithName("count"), zero, {.trainable = false, .local = true});
  const Output wide = ops::Cast(s, values, DType::kDouble);
  const Output each = ops::OnesLike(s, wide) * ops::Cast(s, weights, DType::kDouble);
  return {.value = ops::Cast(s.WithName("value"), ops::DivNoNan(s, total, count), DType::kFloat),
          .update = ops::Group(s.WithName("update"), {ops::AssignAdd(s, total, ops::Sum(s, wide * each)),
                                                      ops::AssignAdd(s, count, ops::Sum(s, each))}),
          .reset = ops::Group(s.WithName("reset"), {total.initializer, count.initializer})};
}

Metric AccuracyMetric(const Scope& scope, const Input& scores, const Input& labels, const Input& weights) {
  const Scope s = scope.Nested("accuracy");
  const Output predicted = ops::ArgMax(s, scores, -1);
  // Labels in a column would otherwise broadcast against the predictions.
  const Output actual = ops::Reshape(s, ops::Cast(s, labels, DType::kInt64), ops::Shape(s, predicted));
  return MeanMetric(s, ops::Equal(s, predicted, actual), weights);
}

Metric PrecisionMetric(const Scope& s, const Input& predicted, const Input& actual) {
  return MeanMetric(s.Nested("precision"), actual, predicted);
}

Metric RecallMetric(const Scope& s, const Input& predicted, const Input& actual) {
  return MeanMetric(s.Nested("recall"), predicted, actual);
}

}  // namespace sluice::train
