#include <algorithm>
#include <numbers>

#include "sluice/ops.h"
#include "sluice/train.h"

namespace sluice::train {
namespace {

// step / steps.
Output Progress(const Scope& s, const Input& step, int64_t steps) {
  if (steps <= 0) throw InvalidArgument("a schedule must last at least one step, not ", steps);
  return ops::Cast(s, step, DType::kFloat) / steps;
}

}  // namespace

Variable GlobalStep(const Scope& s) {
  if (s.graph()->FindOperation("global_step")) return s.graph()->variable("global_step");
  const Variable step = ops::Variable(s.WithPrefix("").WithName("global_step"), Tensor::Scalar(int64_t{0}));
  s.graph()->AddToCollection("global_step", step.handle);
  return step;
}

Output ExponentialDecay(const Scope& scope, const Input& step, double rate, int64_t period, double factor,
                        bool staircase) {
  const Scope s = scope.Nested("ExponentialDecay");
  const Output periods = Progress(s, step, period);
  return rate * ops::Pow(s, factor, staircase ? ops::Floor(s, periods) : periods);
}

Output CosineDecay(const Scope& scope, const Input& step, double rate, int64_t steps, double final_rate) {
  const Scope s = scope.Nested("CosineDecay");
  const Output cosine = ops::Cos(s, ops::Minimum(s, Progress(s, step, steps), 1) * std::numbers::pi);
  return final_rate + (rate - final_rate) / 2 * (1 + cosine);
}

Output PolynomialDecay(const Scope& scope, const Input& step, double rate, int64_t steps, double final_rate,
                       double power) {
  const Scope s = scope.Nested("PolynomialDecay");
  return final_rate + (rate - final_rate) * ops::Pow(s, 1 - ops::Minimum(s, Progress(s, step, steps), 1), power);
}

Output PiecewiseConstant(const Scope& scope, const Input& step, const std::vector<int64_t>& boundaries,
                         const std::vector<double>& rates) {
  if (rates.size() != boundaries.size() + 1 || !std::ranges::is_sorted(boundaries)) {
    throw InvalidArgument("the boundaries ", Dims(boundaries), " must ascend and be one fewer than the ", rates.size(),
                          " rates");
  }
  const Scope s = scope.Nested("PiecewiseConstant");
  const Output passed = ops::Greater(s, ops::Cast(s, step, DType::kInt64), Dims(boundaries));
  const Tensor table = Tensor::Of<double>(rates, {std::ssize(rates)}).Cast(DType::kFloat);
  return ops::Gather(s, table, ops::Sum(s, ops::Cast(s, passed, DType::kInt32)));
}

Output Warmup(const Scope& scope, const Input& step, const Input& rate, int64_t steps) {
  const Scope s = scope.Nested("Warmup");
  return ops::Mul(s, rate, ops::Minimum(s, Progress(s, ops::Add(s, step, 1), steps), 1));
}

}  // namespace sluice::train
