// Colour spaces, and changes of hue, saturation and contrast. A hue is a fraction of a turn from red.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/image/parts.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

using Color = std::array<double, 3>;

struct Hue {
  // Unlike a saturation, these make sense for any values, such as those of a normalised image.
  double hue, brightest, range;
};

Hue HueOf(Color rgb) {
  const auto [r, g, b] = rgb;
  const double brightest = std::max({r, g, b}), range = brightest - std::min({r, g, b});
  if (!(range > 0)) return {0, brightest, range};
  double sixths = 0;
  if (r == brightest) {
    sixths = (g - b) / range;
  } else if (g == brightest) {
    sixths = 2 + (b - r) / range;
  } else {
    sixths = 4 + (r - g) / range;
  }
  return {sixths / 6 + (sixths < 0), brightest, range};
}

Color RgbOf(Hue color) {
  const auto channel = [&](double lack) { return color.brightest - color.range * std::clamp(lack, 0.0, 1.0); };
  const double sixths = 6 * color.hue;
  return {channel(2 - std::abs(sixths - 3)), channel(std::abs(sixths - 2) - 1), channel(std::abs(sixths - 4) - 1)};
}

double Saturation(Hue color) { return color.brightest > 0 ? color.range / color.brightest : 0; }

Color ToHsv(Color rgb, double) {
  const Hue color = HueOf(rgb);
  return {color.hue, Saturation(color), color.brightest};
}

Color ToRgb(Color hsv, double) { return RgbOf({hsv[0], hsv[2], hsv[1] * hsv[2]}); }

Color TurnHue(Color rgb, double turns) {
  Hue color = HueOf(rgb);
  color.hue += turns - std::floor(color.hue + turns);
  return RgbOf(color);
}

Color Saturate(Color rgb, double factor) {
  const Hue color = HueOf(rgb);
  return RgbOf({color.hue, color.brightest, std::clamp(Saturation(color) * factor, 0.0, 1.0) * color.brightest});
}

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

template <Color (*kChange)(Color, double)>
void ColorCpu(KernelContext& k) {
  const Tensor from = Converted(k, k.input(0), WideType(k.input(0).dtype()));
  const double amount = k.num_inputs() > 1 ? k.input(1).scalar<float>() : 0;
  Tensor to = k.Allocate(from.dtype(), from.shape());
  Dispatch<TypeList<float, double>>(from.dtype(), [&]<typename T>() {
    const T* x = from.values<T>().data();
    T* y = to.mutable_values<T>().data();
    k.pool().ParallelFor(from.size() / 3, 40, [&](int64_t begin, int64_t end) {
      for (int64_t i = 3 * begin; i < 3 * end; i += 3)
        std::ranges::copy(kChange({x[i], x[i + 1], x[i + 2]}, amount), y + i);
    });
  });
  k.set_output(0, Converted(k, to, k.output_type(0)));
}

// Scales each value's distance from the mean of its channel in its image.
void ContrastCpu(KernelContext& k) {
  const Tensor from = Converted(k, k.input(0), DType::kFloat);
  Tensor to = k.Allocate(DType::kFloat, from.shape());
  const float factor = k.input(1).scalar<float>();
  const int64_t channels = from.dim(-1), pixels = from.dim(-3) * from.dim(-2), size = pixels * channels;
  k.pool().ParallelFor(from.size() == 0 ? 0 : from.size() / pixels, 6 * pixels, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t first = plane / channels * size + plane % channels;
      const float* x = &from.values<float>()[first];
      float* y = &to.mutable_values<float>()[first];
      double total = 0;
      for (int64_t i = 0; i < size; i += channels) total += x[i];
      const auto mean = static_cast<float>(total / static_cast<double>(pixels));
      for (int64_t i = 0; i < size; i += channels) y[i] = (x[i] - mean) * factor + mean;
    }
  });
  k.set_output(0, Converted(k, to, k.output_type(0)));
}

}  // namespace

void RegisterColorOps(OpRegistry& registry) {
  Define(registry, "RGBToHSV", {"images: T"}, {"output: T"}, {"T: floattype = float"})
      .Shape(ColorShape)
      .Cpu(ColorCpu<ToHsv>);
  registry.DefineLike("HSVToRGB", "RGBToHSV").Cpu(ColorCpu<ToRgb>);
  registry.DefineLike("AdjustHue", "RGBToHSV").Input("delta: float").Cpu(ColorCpu<TurnHue>);
  registry.DefineLike("AdjustSaturation", "RGBToHSV").Input("scale: float").Cpu(ColorCpu<Saturate>);
  registry.DefineLike("AdjustContrastv2", "RGBToHSV")
      .Input("contrast_factor: float")
      .Shape(AdjustShape)
      .Cpu(ContrastCpu);
}

}  // namespace sluice::internal
