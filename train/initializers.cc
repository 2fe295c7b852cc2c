#include <cmath>

#include "sluice/nn.h"
#include "sluice/ops.h"

namespace sluice::nn {
namespace {

// The deviation of a standard normal that is cut off at 2.
constexpr double kTruncatedDeviation = 0.87962566103423978;

// Draws with the variance gain / fan, where the fan is the inputs of a unit, or the mean of its inputs and outputs.
Initializer VarianceScaling(double gain, bool count_outputs, bool uniform) {
  return [=](const Scope& s, const Shape& shape, DType dtype) {
    const int rank = shape.rank();
    const auto inputs = static_cast<double>(rank < 2 ? shape.size() : shape.size(0, rank - 1));
    const auto outputs = static_cast<double>(rank < 2 ? shape.size() : shape.size(0, rank - 2) * shape.dim(-1));
    const double deviation = std::sqrt(gain / std::max(1.0, count_outputs ? (inputs + outputs) / 2 : inputs));
    const double limit = std::sqrt(3) * deviation;
    return (uniform ? Uniform(-limit, limit) : TruncatedNormal(deviation / kTruncatedDeviation))(s, shape, dtype);
  };
}

}  // namespace

Initializer Constant(double value) {
  return
      [=](const Scope& s, const Shape& shape, DType dtype) { return ops::Fill(s, shape, ops::Const(s, value, dtype)); };
}

Initializer Uniform(double low, double high) {
  return [=](const Scope& s, const Shape& shape, DType dtype) {
    return ops::Add(s, ops::Mul(s, ops::RandomUniform(s, shape, {.dtype = dtype}), high - low), low);
  };
}

Initializer Normal(double deviation) {
  return [=](const Scope& s, const Shape& shape, DType dtype) {
    return ops::Mul(s, ops::RandomStandardNormal(s, shape, {.dtype = dtype}), deviation);
  };
}

Initializer TruncatedNormal(double deviation) {
  return [=](const Scope& s, const Shape& shape, DType dtype) {
    return ops::Mul(s, ops::TruncatedNormal(s, shape, {.dtype = dtype}), deviation);
  };
}

Initializer GlorotUniform() { return VarianceScaling(1, true, true); }
Initializer GlorotNormal() { return VarianceScaling(1, true, false); }
Initializer HeUniform() { return VarianceScaling(2, false, true); }
Initializer HeNormal() { return VarianceScaling(2, false, false); }

}  // namespace sluice::nn
