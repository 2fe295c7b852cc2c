// Colour spaces, and changes of hue, saturation and contrast.
#include "kernels/vector/channels.h"
#include "kernels/vector/colors.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/image/parts.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

// The adjustments take images and a scalar.
void AdjustShape(ShapeContext& c) {
  c.InputOfRank(1, 0);
  c.set_output(0, c.WithRankAtLeast(c.input(0), 3));
}

void ColorShape(ShapeContext& c) {
  if (c.num_inputs() > 1) AdjustShape(c);
  if (!c.WithRankAtLeast(c.input(0), 1).dim(-1).CouldBe(3)) {
    throw InvalidArgument("the images must have 3 channels, but have shape ", c.input(0));
  }
  c.set_output(0, c.input(0).WithDim(-1, 3));
}

template <ColorChange kChange>
void ColorCpu(KernelContext& k) {
  const Tensor from = Converted(k, k.input(0), WideType(k.input(0).dtype()));
  const float amount = k.num_inputs() > 1 ? k.input(1).scalar<float>() : 0;
  Tensor to = k.Allocate(from.dtype(), from.shape());
  k.pool().ParallelFor(from.size() / 3, 6, [&](int64_t begin, int64_t end) {
    ChangeColors(kChange, amount, from.dtype(), At(from, 3 * begin), MutableAt(to, 3 * begin), end - begin);
  });
  k.set_output(0, Converted(k, to, k.output_type(0)));
}

// Scales each value's distance from the mean of its channel in its image.
void ContrastCpu(KernelContext& k) {
  if (k.input(0).size() == 0) return void(k.output(0));
  const Tensor from = Converted(k, k.input(0), DType::kFloat);
  Tensor to = k.Allocate(DType::kFloat, from.shape());
  const int64_t channels = from.dim(-1), pixels = from.dim(-3) * from.dim(-2), size = pixels * channels;
  // Each column of an image's rows counts as a channel, since a few channels would fill no vector.
  const int64_t width = from.dim(-2) * channels;
  const std::vector<float> factors(width, k.input(1).scalar<float>());
  k.pool().ParallelFor(from.size() / size, size, [&](int64_t begin, int64_t end) {
    std::vector<float> means(width);
    for (int64_t image = begin; image < end; ++image) {
      const ChannelMatrix x{&from.values<float>()[image * size], from.dim(-3), width};
      std::vector<double> sums = SumChannels(x, nullptr, nullptr, k.pool()).sums;
      for (int64_t i = width - 1; i >= channels; --i) sums[i - channels] += sums[i];
      for (int64_t i = 0; i < width; ++i)
        means[i] = i < channels ? static_cast<float>(sums[i] / static_cast<double>(pixels)) : means[i - channels];
      MapChannels(x, {.center = means.data(), .epilogue = {.scale = factors.data(), .bias = means.data()}},
                  &to.mutable_values<float>()[image * size], k.pool());
    }
  });
  k.set_output(0, Converted(k, to, k.output_type(0)));
}

}  // namespace

void RegisterColorOps(OpRegistry& registry) {
  Define(registry, "RGBToHSV", {"images: T"}, {"output: T"}, {"T: floattype = float"})
      .Shape(ColorShape)
      .Cpu(ColorCpu<ColorChange::kToHsv>);
  registry.DefineLike("HSVToRGB", "RGBToHSV").Cpu(ColorCpu<ColorChange::kToRgb>);
  registry.DefineLike("AdjustHue", "RGBToHSV").Input("delta: float").Cpu(ColorCpu<ColorChange::kTurnHue>);
  registry.DefineLike("AdjustSaturation", "RGBToHSV").Input("scale: float").Cpu(ColorCpu<ColorChange::kSaturate>);
  registry.DefineLike("AdjustContrastv2", "RGBToHSV")
      .Input("contrast_factor: float")
      .Shape(AdjustShape)
      .Cpu(ContrastCpu);
}

}  // namespace sluice::internal
