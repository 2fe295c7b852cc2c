// Resizes in which each new pixel is a weighted sum along the height, and then along the width. The weights are worked
// out in float, as TensorFlow's are.
#include <algorithm>
#include <cmath>
#include <numbers>
#include "kernels/vector/weighted_rows.h"

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/image/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

struct Tap {
  int64_t resized, original;
  float weight;
};
using Taps = std::vector<Tap>;
// The taps along axis 1 or 2.
using TapMaker = Taps (*)(const KernelContext& k, int axis, int64_t original, int64_t resized);

float ScaleOf(const KernelContext& k, int64_t original, int64_t resized) {
  const bool corners = k.attr<bool>("align_corners") && resized > 1;
  return static_cast<float>(original - corners) / static_cast<float>(resized - corners);
}

// Makes the taps from `first` on sum to 1.
void Normalize(Taps& taps, size_t first) {
  float total = 0;
  for (size_t i = first; i < taps.size(); ++i) total += taps[i].weight;
  const bool vanishes = std::abs(total) < 1000 * std::numeric_limits<float>::min();
  for (size_t i = first; i < taps.size(); ++i) taps[i].weight *= vanishes ? 0 : 1 / total;
}

Taps AreaTaps(const KernelContext& k, int, int64_t original, int64_t resized) {
  const float scale = ScaleOf(k, original, resized);
  Taps taps;
  for (int64_t i = 0; i < resized; ++i) {
    const float begin = static_cast<float>(i) * scale, end = static_cast<float>(i + 1) * scale;
    for (auto pixel = static_cast<int64_t>(begin); static_cast<float>(pixel) < end; ++pixel) {
      const float covered = std::min(static_cast<float>(pixel + 1), end) - std::max(static_cast<float>(pixel), begin);
      taps.push_back({i, std::min(pixel, original - 1), covered / scale});
    }
  }
  return taps;
}

// Keys' cubic convolution kernel, with slope `a` at 1.
float Cubic(float x, float a) {
  if (x >= 2) return 0;
  return x >= 1 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : ((a + 2) * x - (a + 3)) * x * x + 1;
}

// With half-pixel centres, pixels beyond the edge are left out. Otherwise they repeat it.
Taps BicubicTaps(const KernelContext& k, int, int64_t original, int64_t resized) {
  constexpr float kPhases = 1024;
  const bool centers = k.attr<bool>("half_pixel_centers");
  const float scale = ScaleOf(k, original, resized), half = centers ? 0.5f : 0;
  Taps taps;
  for (int64_t i = 0; i < resized; ++i) {
    const float at = (static_cast<float>(i) + half) * scale - half;
    const float phase = std::rint((at - std::floor(at)) * kPhases) / kPhases;
    const size_t first = taps.size();
    for (int step = -1; step <= 2; ++step) {
      const int64_t pixel = static_cast<int64_t>(std::floor(at)) + step,
                    inside = std::clamp<int64_t>(pixel, 0, original - 1);
      if (centers && pixel != inside) continue;
      taps.push_back({i, inside, Cubic(std::abs(static_cast<float>(step) - phase), centers ? -0.5f : -0.75f)});
    }
    if (centers) Normalize(taps, first);
  }
  return taps;
}

template <int kRadius>
float Lanczos(float x) {
  const float angle = std::numbers::pi_v<float> * x;
  if (x > kRadius) return 0;
  return x <= 1e-3f ? 1 : kRadius * std::sin(angle) * std::sin(angle / kRadius) / (angle * angle);
}

float Box(float x) {
  if (x == 0.5f) return 0.5f;
  return x < 0.5f ? 1 : 0;
}

float Mitchell(float x) {
  if (x >= 2) return 0;
  return x >= 1 ? ((-7.f / 18 * x + 2) * x - 10.f / 3) * x + 16.f / 9 : (7.f / 6 * x - 2) * x * x + 8.f / 9;
}

struct Filter {
  static const Filter& Named(std::string_view name);

  std::string_view name;
  float radius;
  float (*weight)(float distance);
};

const Filter& Filter::Named(std::string_view name) {
  static constexpr Filter kFilters[] = {
      {"lanczos1", 1, Lanczos<1>},
      {"lanczos3", 3, Lanczos<3>},
      {"lanczos5", 5, Lanczos<5>},
      {"gaussian", 1.5, [](float x) { return x >= 1.5f ? 0 : std::exp(-2 * x * x); }},
      {"box", 1, Box},
      {"triangle", 1, [](float x) { return std::max(1 - x, 0.f); }},
      {"keyscubic", 2, [](float x) { return Cubic(x, -0.5f); }},
      {"mitchellcubic", 2, Mitchell},
  };
  const auto* found = std::ranges::find(kFilters, name, &Filter::name);
  if (found == std::end(kFilters)) throw InvalidArgument("there is no kernel_type '", name, "'");
  return *found;
}

// A pixel whose centre falls outside the original is 0.
Taps FilterTaps(const KernelContext& k, int axis, int64_t original, int64_t resized) {
  const Filter& filter = Filter::Named(k.attr<std::string>("kernel_type"));
  const float scale = k.input(2).values<float>()[axis - 1], shift = k.input(3).values<float>()[axis - 1];
  if (!(scale > 0)) throw InvalidArgument("the scale must be positive, but is ", scale);
  const float step = 1 / scale, width = k.attr<bool>("antialias") ? std::max(step, 1.f) : 1;
  const auto pixel = [&](float at) {
    return std::min(static_cast<int64_t>(std::clamp(at, 0.f, static_cast<float>(original))), original - 1);
  };
  Taps taps;
  for (int64_t i = 0; i < resized; ++i) {
    const float center = (static_cast<float>(i) + 0.5f) * step - step * shift, reach = filter.radius * width;
    if (!(center >= 0 && center <= static_cast<float>(original))) continue;
    const size_t first = taps.size();
    for (int64_t j = pixel(std::ceil(center - reach - 0.5f)); j <= pixel(std::floor(center + reach - 0.5f)); ++j) {
      taps.push_back({i, j, filter.weight(std::abs((static_cast<float>(j) + 0.5f - center) * (1 / width)))});
    }
    Normalize(taps, first);
  }
  return taps;
}

// The gradient runs the taps backwards.
Weights<float> WeightsAlong(const KernelContext& k, int axis, TapMaker make_taps, bool backwards) {
  const int64_t from = k.input(0).dim(axis), to = k.output_shape(0).dim(axis);
  const Taps taps = backwards ? make_taps(k, axis, to, from) : make_taps(k, axis, from, to);
  return {to, std::ssize(taps), [&](int64_t i) -> Weights<float>::Entry {
            const auto [resized, original, weight] = taps[i];
            return {backwards ? original : resized, {backwards ? resized : original, weight}};
          }};
}

template <TapMaker kMakeTaps, bool kBackwards>
void ResampleCpu(KernelContext& k) {
  if (k.input(0).size() == 0 || k.output_shape(0).size() == 0) return FillWithZeros(k.output(0), k.pool());
  const Tensor x = Converted(k, k.input(0), DType::kFloat);
  Tensor y = k.Allocate(DType::kFloat, k.output_shape(0));
  Resample(WeightsAlong(k, 1, kMakeTaps, kBackwards), WeightsAlong(k, 2, kMakeTaps, kBackwards),
           {x.dim(0), x.dim(1), x.dim(2), x.dim(3)}, x.values<float>().data(), y.mutable_values<float>().data(),
           k.pool());
  k.set_output(0, Converted(k, y, k.output_type(0)));
}

template <ShapeFn kShape>
void WithPlacement(ShapeContext& c) {
  for (const int i : {2, 3}) c.Merge(c.input(i), {2});
  Filter::Named(c.attr<std::string>("kernel_type"));
  kShape(c);
}

}  // namespace

void RegisterResampleOps(OpRegistry& registry) {
  Define(registry, "ResizeArea", {"images: T", "size: int32"}, {"resized_images: float"},
         {"T: realnumbertype", "align_corners: bool = false"})
      .Shape(ResizeShape)
      .Cpu(ResampleCpu<AreaTaps, false>);
  registry.DefineLike("ResizeBicubic", "ResizeBilinear").Cpu(ResampleCpu<BicubicTaps, false>);
  registry.DefineLike("ResizeBicubicGrad", "ResizeBilinearGrad").Cpu(ResampleCpu<BicubicTaps, true>);
  const Specs attrs = {"T: realnumbertype", "kernel_type: string = 'lanczos3'", "antialias: bool = true"};
  Define(registry, "ScaleAndTranslate", {"images: T", "size: int32", "scale: float", "translation: float"},
         {"resized_images: float"}, attrs)
      .Shape(WithPlacement<ResizeShape>)
      .Cpu(ResampleCpu<FilterTaps, false>);
  Define(registry, "ScaleAndTranslateGrad", {"grads: T", "original_image: T", "scale: float", "translation: float"},
         {"output: T"}, attrs)
      .Is(Trait::kGradient)
      .Shape(WithPlacement<ResizeGradShape>)
      .Cpu(ResampleCpu<FilterTaps, true>);
}

}  // namespace sluice::internal
