// The gradients of batch norm and local response normalisation, and of their gradients.
#include <string>

#include "gradients/rules/formula.h"
#include "gradients/rules/nn.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {
namespace {

// A tensor whose operators add their nodes in the gradient's scope, so that long formulas read as formulas.
struct Term {
  const Scope& s;
  Output value;

  Term With(Output other) const { return {s, other}; }
  Term As(DType dtype) const { return value.dtype() == dtype ? *this : With(ops::Cast(s, value, dtype)); }
  Term operator+(const Input& y) const { return With(ops::Add(s, value, y)); }
  Term operator-(const Input& y) const { return With(ops::Sub(s, value, y)); }
  Term operator*(const Input& y) const { return With(ops::Mul(s, value, y)); }
  Term operator/(const Input& y) const { return With(ops::Div(s, value, y)); }
  operator Input() const { return value; }
};

// Sums over all but the channels of images, and spreads vectors along the channels.
class Channels {
 public:
  explicit Channels(GradientContext& g) : g_(g) {
    const std::string format = g.attrs().GetOr<std::string>("data_format", "NHWC");
    for (size_t axis = 0; axis < format.size(); ++axis) {
      spread_shape_.push_back(format[axis] == 'C' ? -1 : 1);
      if (format[axis] != 'C') others_.push_back(static_cast<int64_t>(axis));
    }
  }

  Term Spread(Output vector) const { return {g_.scope(), ops::Reshape(g_.scope(), vector, spread_shape_)}; }
  Term Sum(const Term& x) const { return x.With(ops::Sum(x.s, x.value, others_, {.keep_dims = true})); }
  Term Mean(const Term& x) const { return x.With(ops::Mean(x.s, x.value, others_, {.keep_dims = true})); }
  void SetVector(int i, const Term& gradient) const { g_.set(i, ops::Reshape(g_.scope(), gradient.value, {-1})); }

 private:
  GradientContext& g_;
  Dims spread_shape_, others_;
};

// As in TensorFlow, the statistics that go in and come out count as constants.
void FusedBatchNormGrad(GradientContext& g) {
  const std::string version = g.type().substr(std::string_view("FusedBatchNorm").size());
  const bool training = g.attr<bool>("is_training");
  const auto statistic = [&](int i) { return training ? g.output(i) : g.input(i); };
  InputList inputs = {g.upstream(0), g.input(0), g.input(1), statistic(3), statistic(4)};
  if (version == "V3") inputs.emplace_back(g.output(5));
  const Operation op =
      g.scope().Add("FusedBatchNormGrad" + version, inputs, CopyAttrs(g, {"epsilon", "data_format", "is_training"}));
  for (int i = 0; i < 3; ++i) g.set(i, op.output(i));
}

// With z the normalised x, and r = 1 / sqrt(variance + epsilon), the op computes dx = scale r P(dy), dscale =
// sum(dy z) and doffset = sum(dy). P(v) = v - mean(v) - z mean(v z) in training, where the statistics follow x, and
// otherwise v. It is its own adjoint, and r P also takes a gradient of z to one of x.
void FusedBatchNormGradGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Channels channels(g);
  const bool training = g.attr<bool>("is_training");
  const auto images = [&](Output t) { return Term{s, t}.As(DType::kFloat); };
  const Term dy = images(g.input(0)), x = images(g.input(1)), scale = channels.Spread(g.input(2));
  const Term of_dx = images(g.upstream(0)), of_dscale = channels.Spread(g.upstream(1));

  const Term centered = x - (training ? channels.Mean(x) : channels.Spread(g.input(3)));
  const Term variance = training ? channels.Mean(centered * centered) : channels.Spread(g.input(4));
  const Term r = x.With(ops::Rsqrt(s, variance + g.attr<float>("epsilon"))), z = centered * r, gain = scale * r;
  const auto project = [&](const Term& v) { return training ? v - channels.Mean(v) - z * channels.Mean(v * z) : v; };

  const DType dtype = g.input(0).dtype();
  if (g.needs(0)) g.set(0, (gain * project(of_dx) + of_dscale * z + channels.Spread(g.upstream(2))).As(dtype).value);
  const Term overlap = of_dx * project(dy);
  if (g.needs(2)) channels.SetVector(2, channels.Sum(overlap) * r);
  if (!g.needs(1)) return;
  if (!training) return g.set(1, (of_dscale * dy * r).As(dtype).value);
  const Term of_z = of_dscale * dy - gain * (of_dx * channels.Mean(dy * z) + dy * channels.Mean(of_dx * z));
  g.set(1, ((project(of_z) - gain * channels.Mean(overlap) * z) * r).As(dtype).value);
}

void GlobalNormGrad(GradientContext& g) {
  const Operation op = g.scope().Add("BatchNormWithGlobalNormalizationGrad",
                                     {g.input(0), g.input(1), g.input(2), g.input(4), g.upstream(0)},
                                     CopyAttrs(g, {"variance_epsilon", "scale_after_normalization"}));
  for (int i = 0; i < 5; ++i) g.set(i, op.output(i));
}

// Weighted by their upstream gradients, the op's five results add up to sum(dy (gamma r a + b (x - m) + of_db)).
void GlobalNormGradGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Channels channels(g);
  const bool scaled = g.attr<bool>("scale_after_normalization");
  const Term centered = Term{s, g.input(0)} - channels.Spread(g.input(1)), dy{s, g.input(4)};
  const Term r{s, ops::Rsqrt(s, channels.Spread(g.input(2)) + g.attr<float>("variance_epsilon"))},
      slope = r * r * r * -0.5;
  const Term gamma = channels.Spread(scaled ? g.input(3) : ops::OnesLike(s, g.input(3)));
  const Term of_dv = channels.Spread(g.upstream(2)),
             of_dg = channels.Spread(scaled ? g.upstream(4) : g.ZerosLike(g.input(3)));
  const Term a = Term{s, g.upstream(0)} - channels.Spread(g.upstream(1)), b = of_dv * gamma * slope + of_dg * r;
  const Term dy_a = channels.Sum(dy * a), dy_centered = channels.Sum(dy * centered);
  g.set(0, (dy * b).value);
  channels.SetVector(1, channels.Sum(dy) * b * -1);
  channels.SetVector(2, (gamma * dy_a + dy_centered * (of_dg - of_dv * gamma * r * r * 1.5)) * slope);
  if (scaled) channels.SetVector(3, r * dy_a + of_dv * slope * dy_centered);
  g.set(4, (gamma * r * a + b * centered + channels.Spread(g.upstream(3))).value);
}

void LrnGrad(GradientContext& g) {
  g.set(0, g.scope().Apply("LRNGrad", {g.upstream(0), g.input(0), g.output(0)},
                           CopyAttrs(g, {"depth_radius", "bias", "alpha", "beta"})));
}

// With W the sum over nearby channels, and n = bias + alpha W(x x), the op computes dy n^-beta - 2 alpha beta x W(dy y
// / n).
void LrnGradGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const double alpha = g.attr<float>("alpha"), beta = g.attr<float>("beta");
  const Term dy{s, g.input(0)}, x{s, g.input(1)}, y{s, g.input(2)}, u{s, g.upstream(0)};
  const Output shape = g.ShapeOf(g.input(1));
  const Output as_rows = ops::Concat(s, {Dims{-1, 1}, ops::Slice(s, shape, {3}, {1}), Dims{1}}, 0);
  const Output ones = ops::Ones(s, Dims{1, 2 * g.attr<int64_t>("depth_radius") + 1, 1, 1}, g.input(0).dtype());
  const auto window = [&](const Term& v) {
    return v.With(
        ops::Reshape(s, ops::Conv2D(s, ops::Reshape(s, v, as_rows), ones, {.padding = ops::Padding::kSame}), shape));
  };
  const Term n = window(x * x) * alpha + g.attr<float>("bias"), scaled = u * n.With(ops::Pow(s, n, -beta));
  const Term q = window(u * x) * (-2 * alpha * beta) / n, of_n = (scaled * -beta - q * y) * dy / n;
  g.set(0, (scaled + q * y).value);
  g.set(1, ((x * window(of_n) - u * window(dy * y / n) * beta) * (2 * alpha)).value);
  g.set(2, (q * dy).value);
}

}  // namespace

void RegisterNormalizationGradients(GradientRegistry& registry) {
  for (const std::string version : {"", "V2", "V3"}) {
    registry.Add("FusedBatchNorm" + version, FusedBatchNormGrad);
    registry.Add("FusedBatchNormGrad" + version, FusedBatchNormGradGrad);
  }
  registry.Add("BatchNormWithGlobalNormalization", GlobalNormGrad);
  registry.Add("BatchNormWithGlobalNormalizationGrad", GlobalNormGradGrad);
  registry.Add("LRN", LrnGrad);
  registry.Add("LRNGrad", LrnGradGrad);
}

}  // namespace sluice::internal
