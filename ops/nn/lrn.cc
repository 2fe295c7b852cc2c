// Local response normalisation and its gradient.
#include <algorithm>
#include <vector>

#include "kernels/vector/channels.h"
#include "ops/math/loops.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "sluice/op_traits.h"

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

// Works on a few pixels at a time, with whole-row loops.
class Normalizer {
 public:
  Normalizer(const Attrs& attrs, int64_t channels, int64_t most_pixels)
      : channels_(channels),
        radius_(std::min(attrs.Get<int64_t>("depth_radius"), channels)),
        bias_(attrs.Get<float>("bias")),
        alpha_(attrs.Get<float>("alpha")),
        beta_(attrs.Get<float>("beta")),
        norms_(most_pixels * channels),
        sums_(norms_.size()),
        factors_(norms_.size()) {}

  void Forward(const float* x, float* y, int64_t size) {
    FindFactors(x, size);
    multiply_(x, factors_.data(), y, size);
  }

  void Backward(const float* dy, const float* x, const float* y, float* dx, int64_t size) {
    FindFactors(x, size);
    divide_(y, norms_.data(), sums_.data(), size);
    SumChannelWindows({dy, size / channels_, channels_}, sums_.data(), radius_, -2 * alpha_ * beta_, 0, sums_.data());
    multiply_(x, sums_.data(), sums_.data(), size);
    multiply_(dy, factors_.data(), dx, size);
    add_(dx, sums_.data(), dx, size);
  }

 private:
  // norm ^ -beta. Nearly every model has one of the two exponents that square roots give.
  void FindFactors(const float* x, int64_t size) {
    float *norms = norms_.data(), *factors = factors_.data();
    SumChannelWindows({x, size / channels_, channels_}, x, radius_, alpha_, bias_, norms);
    if (beta_ != 0.5F && beta_ != 0.75F) {
      const float exponent = -beta_;
      LoopArgs args{.in = {{{norms}, {&exponent, 0}}}, .out = factors, .count = size};
      return power_(args);
    }
    inverse_root_(norms, nullptr, factors, size);
    if (beta_ == 0.5F) return;
    root_(factors, nullptr, sums_.data(), size);
    multiply_(factors, sums_.data(), factors, size);
  }

  const ElementFunction add_ = ElementFunction::Of("Add", DType::kFloat);
  const ElementFunction multiply_ = ElementFunction::Of("Mul", DType::kFloat);
  const ElementFunction divide_ = ElementFunction::Of("Div", DType::kFloat);
  const ElementFunction root_ = ElementFunction::Of("Sqrt", DType::kFloat);
  const ElementFunction inverse_root_ = ElementFunction::Of("Rsqrt", DType::kFloat);
  const ElementFunction power_ = ElementFunction::Of("Pow", DType::kFloat);
  int64_t channels_, radius_;
  float bias_, alpha_, beta_;
  std::vector<float> norms_, sums_, factors_;
};

void LrnCpu(KernelContext& k) {
  ComputeCanonical(k, 0, false, [&](Tensor& output) {
    Tensor inputs[3];
    for (int i = 0; i < k.num_inputs(); ++i) inputs[i] = CanonicalInput(k, i);
    const int64_t channels = output.dim(3), pixels = std::max<int64_t>(1, 1024 / channels);
    k.pool().ParallelFor(output.size() / channels, 5 * channels, [&](int64_t begin, int64_t end) {
      Normalizer normalizer(k.attrs(), channels, pixels);
      for (int64_t pixel = begin; pixel < end; pixel += pixels) {
        const int64_t at = pixel * channels, size = std::min(pixels, end - pixel) * channels;
        const auto in = [&](int i) { return inputs[i].values<float>().data() + at; };
        float* out = output.mutable_values<float>().data() + at;
        if (k.num_inputs() == 1) {
          normalizer.Forward(in(0), out, size);
        } else {
          normalizer.Backward(in(0), in(1), in(2), out, size);
        }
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
  Complete(registry.Define("LRNGrad")
               .Is(Trait::kGradient)
               .Input("input_grads: T")
               .Input("input_image: T")
               .Input("output_image: T"));
}

}  // namespace internal

Output ops::LRN(const Scope& s, const Input& input, const LRNOptions& o) {
  return s.Apply("LRN", {input},
                 {{"depth_radius", o.depth_radius}, {"bias", o.bias}, {"alpha", o.alpha}, {"beta", o.beta}});
}

}  // namespace sluice
