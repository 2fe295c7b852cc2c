// Checks the gradient of one op by finite differences.
#pragma once

#include "sluice/gradient_check.h"
#include "sluice/ops/math.h"
#include "tests/ops/run_op.h"

namespace sluice::op_testing {

// Stands for an input to differentiate by: random numbers, which the checks replace with a placeholder.
inline Tensor X(const Shape& shape, double low = -1, double high = 1) {
  static uint32_t seed = 0;
  return RandomTensor(DType::kDouble, shape, ++seed, low, high);
}

// The float64 inputs are differentiated by, and the others are constants.
struct GradientCase {
  std::string_view op;
  Tensors inputs;
  Attrs attrs;
  // Where the op computes in float32, so that only coarse steps can be taken.
  bool coarse = false;
};

// With `is_static` false, the gradient function knows no shape, rank or constant.
inline void ExpectRightGradient(const GradientCase& c, bool is_static) {
  SCOPED_TRACE(
      StrCat(c.op, is_static ? " with static shapes" : " with nothing known", ", first input ", c.inputs[0].shape()));
  const Scope s;
  std::vector<Feed> at;
  std::vector<Output> xs, ys;
  GradientCheckOptions options{.delta = c.coarse ? 0x1p-7 : 1e-6};
  InputList inputs;
  for (const Tensor& value : c.inputs) {
    const bool varies = value.dtype() == DType::kDouble;
    if (is_static && !varies) {
      inputs.push_back(value);
      continue;
    }
    const Output x = ops::Placeholder(s, value.dtype(), is_static ? value.shape() : PartialShape::Unknown());
    (varies ? at : options.other_feeds).push_back({x, value});
    if (varies) xs.push_back(x);
    inputs.push_back(varies && c.coarse ? ops::Cast(s, x, DType::kFloat) : x);
  }
  // Squaring makes the gradient that reaches the op depend on its inputs, so that second derivatives pass through it.
  for (const Output y : s.Add(c.op, inputs, c.attrs).outputs()) {
    if (IsFloating(y.dtype())) ys.push_back(ops::Square(s, ops::Cast(s, y, DType::kDouble)));
  }
  const double tolerance = c.coarse ? 2e-3 : 1e-6;
  EXPECT_LT(GradientError(s, ys, at, options), tolerance);
  if (!c.op.starts_with("CropAndResize")) {
    EXPECT_LT(GradientError(s, Gradients(s, ys, xs), at, options), tolerance) << "second derivative";
  }
}

inline void ExpectRightGradients(const std::vector<GradientCase>& cases) {
  for (const GradientCase& c : cases) {
    for (const bool is_static : {true, false}) ExpectRightGradient(c, is_static);
  }
}

}  // namespace sluice::op_testing
