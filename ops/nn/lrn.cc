// Local response normalisation and its gradient.
#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"

namespace sluice {
namespace internal {
namespace {

void LrnShape(ShapeContext& c) {
  if (c.attr<int64_t>("depth_radius") < 0) {
    throw InvalidArgument("depth_radius must not be negative, but is ", c.attr<int64_t>("depth_radius"));
  }
  PartialShape shape = c.InputOfRank(0, 4);
  for (int i = 1; i < c.num_inputs(); ++i) shape = ShapeContext::Merge(shape, c.input(i));
  c.set_output(0, shape);
}

// Works on the channels of one pixel at a time.
class Normalizer {
 public:
  Normalizer(const Attrs& attrs, int64_t channels)
      : channels_(channels),
        radius_(std::min(attrs.Get<int64_t>("depth_radius"), channels)),
        bias_(attrs.Get<float>("bias")),
        alpha_(attrs.Get<float>("alpha")),
        beta_(attrs.Get<float>("beta")),
        padded_(channels + 2 * radius_),
        norms_(channels),
        sums_(channels) {}

  void Forward(const float* x, float* y) {
    FindNorms(x);
    for (int64_t c = 0; c < channels_; ++c) y[c] = x[c] * Factor(norms_[c]);
  }

  void Backward(const float* dy, const float* x, const float* y, float* dx) {
    FindNorms(x);
    for (int64_t c = 0; c < channels_; ++c) padded_[radius_ + c] = dy[c] * y[c] / norms_[c];
    SumWindows();
    for (int64_t c = 0; c < channels_; ++c) dx[c] = dy[c] * Factor(norms_[c]) - 2 * alpha_ * beta_ * x[c] * sums_[c];
  }

 private:
  void SumWindows() {
    std::ranges::fill(sums_, 0.0F);
    for (int64_t shift = 0; shift <= 2 * radius_; ++shift) {
      for (int64_t c = 0; c < channels_; ++c) sums_[c] += padded_[shift + c];
    }
  }

  void FindNorms(const float* x) {
    for (int64_t c = 0; c < channels_; ++c) padded_[radius_ + c] = x[c] * x[c];
    SumWindows();
    for (int64_t c = 0; c < channels_; ++c) norms_[c] = bias_ + alpha_ * sums_[c];
  }

  // norm ^ -beta. Nearly every model has one of the two exponents that square roots give.
  float Factor(float norm) const {
    if (beta_ == 0.5F) return 1 / std::sqrt(norm);
    if (beta_ == 0.75F) return 1 / (std::sqrt(norm) * std::sqrt(std::sqrt(norm)));
    return std::pow(norm, -beta_);
  }

  int64_t channels_, radius_;
  float bias_, alpha_, beta_;
  std::vector<float> padded_, norms_, sums_;
};

void LrnCpu(KernelContext& k) {
  ComputeCanonical(k, 0, false, [&](Tensor& output) {
    Tensor inputs[3];
    for (int i = 0; i < k.num_inputs(); ++i) inputs[i] = CanonicalInput(k, i);
    const int64_t channels = output.dim(3);
    k.pool().ParallelFor(output.size() / channels, 20 * channels, [&](int64_t begin, int64_t end) {
      Normalizer normalizer(k.attrs(), channels);
      for (int64_t at = begin * channels; at < end * channels; at += channels) {
        const auto in = [&](int i) { return inputs[i].values<float>().data() + at; };
        float* out = output.mutable_values<float>().data() + at;
        k.num_inputs() == 1 ? normalizer.Forward(in(0), out) : normalizer.Backward(in(0), in(1), in(2), out);
      }
    });
  });
}

void Complete(OpBuilder op) {
  op.Output("output: T")
      .Attr("depth_radius: int = 5")
      .Attr("bias: float = 1")
      .Attr("alpha: float = 1")
      .Attr("beta: float = 0.5")
      .Attr("T: {half, bfloat16, float} = float")
      .Shape(LrnShape)
      .Cpu(LrnCpu);
}

}  // namespace

void RegisterLrnOps(OpRegistry& registry) {
  Complete(registry.Define("LRN").Input("input: T"));
  Complete(registry.Define("LRNGrad").Input("input_grads: T").Input("input_image: T").Input("output_image: T"));
}

}  // namespace internal

Output ops::LRN(const Scope& s, const Input& input, const LRNOptions& o) {
  return s.Apply("LRN", {input},
                 {{"depth_radius", o.depth_radius}, {"bias", o.bias}, {"alpha", o.alpha}, {"beta", o.beta}});
}

}  // namespace sluice
