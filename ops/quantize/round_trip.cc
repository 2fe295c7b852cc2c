// QuantizeAndDequantize: rounds floats to evenly spaced levels, of which one is 0, and keeps them as floats.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/math/loops.h"
#include "ops/quantize/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// The greatest number of steps below 0 and above it.
std::pair<int64_t, int64_t> StepsOf(const KernelContext& k) {
  const int64_t bits = k.num_inputs() > 3 ? k.input(3).ToInt() : k.attr<int64_t>("num_bits");
  if (bits < 1 || bits > 61) throw InvalidArgument("'num_bits' must be in [1, 61], but is ", bits);
  const int64_t half = int64_t{1} << (bits - 1);
  if (!k.attr<bool>("signed_input")) return {0, 2 * half - 1};
  return {k.attr<bool>("narrow_range") ? 1 - half : -half, half - 1};
}

// The widest levels that span a range, which grows at one end to meet them.
template <typename T>
struct Levels {
  void Fit(T down, T up) {
    constexpr T kAny = std::numeric_limits<T>::max();
    const T by_low = down * low > 0 ? down / low : kAny, by_high = up * high > 0 ? up / high : kAny;
    scale = std::min(by_low, by_high);
    step = by_low < by_high ? low / down : high / up;
    if (by_low < by_high) {
      high = up * step;
    } else {
      low = down * step;
    }
  }

  T low = std::numeric_limits<T>::infinity(), high = -low, scale = 0, step = 0;
};

template <typename T>
void RoundTrip(KernelContext& k, std::span<const T> x, std::span<T> out) {
  const Channels channels(k.attrs(), k.input(0).shape());
  const bool given = k.attr<bool>("range_given"), half_up = k.attrs().GetOr<std::string>("round_mode", "") == "HALF_UP";
  std::vector<Levels<T>> levels(channels.count());
  if (given) {
    const Tensor lows = k.input(1).Cast(kDTypeOf<T>), highs = k.input(2).Cast(kDTypeOf<T>);
    for (size_t i = 0; i < levels.size(); ++i) {
      const T low = lows.values<T>()[i], high = highs.values<T>()[i];
      if (low > high) throw InvalidArgument("the range [", low, ", ", high, "] is empty");
      levels[i] = {low, high};
    }
  } else {
    for (size_t i = 0; i < x.size(); ++i) {
      Levels<T>& level = levels[channels.of(i)];
      level = {std::min(level.low, x[i]), std::max(level.high, x[i])};
    }
  }
  const auto [down, up] = StepsOf(k);
  for (Levels<T>& level : levels) level.Fit(T(down), T(up));
  k.pool().ParallelFor(std::ssize(x), 15, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Levels<T>& level = levels[channels.of(i)];
      const T steps = (given ? std::max(std::min(x[i], level.high), level.low) : x[i]) * level.scale;
      out[i] = (half_up ? std::floor(steps + T(0.5)) : std::rint(steps)) * level.step;
    }
  });
}

void RoundTripShape(ShapeContext& c) {
  if (c.attr<bool>("range_given") || c.attr<int64_t>("axis") != -1) RangeShape(c, 1);
  UnchangedShape(c);
}

void RoundTripCpu(KernelContext& k) {
  const Tensor x = Converted(k, k.input(0), WideType(k.input(0).dtype()));
  Tensor out = k.Allocate(x.dtype(), x.shape());
  Dispatch<TypeList<float, double>>(x.dtype(),
                                    [&]<typename T>() { RoundTrip<T>(k, x.values<T>(), out.mutable_values<T>()); });
  k.set_output(0, Converted(k, out, k.output_type(0)));
}

void GradientShape(ShapeContext& c) {
  c.set_output(0, c.Merge(c.input(0), c.input(1)));
  for (const int i : {1, 2}) c.set_output(i, RangeShape(c, 2));
}

// The gradient passes within the range, whose ends get none.
void GradientCpu(KernelContext& k) {
  const auto wide = [&](int i) { return Converted(k, k.input(i), DType::kDouble); };
  const Tensor dy = wide(0), x = wide(1), lows = wide(2), highs = wide(3);
  const Channels channels(k.attrs(), x.shape());
  Tensor dx = k.Allocate(DType::kDouble, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = x.values<double>()[i];
    const bool inside =
        value >= lows.values<double>()[channels.of(i)] && value <= highs.values<double>()[channels.of(i)];
    dx.mutable_values<double>()[i] = inside ? dy.values<double>()[i] : 0;
  }
  k.set_output(0, Converted(k, dx, k.output_type(0)));
  for (const int i : {1, 2}) FillWithZeros(k.output(i), k.pool());
}

}  // namespace

void RegisterRoundTripOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op) {
    return Define(registry, op, {"input: T", "input_min: T", "input_max: T"}, {"output: T"},
                  {"T: floattype", "signed_input: bool = true", "narrow_range: bool = false", "axis: int = -1"})
        .Shape(RoundTripShape)
        .Cpu(RoundTripCpu);
  };
  define("QuantizeAndDequantizeV2")
      .Attr("num_bits: int = 8")
      .Attr("range_given: bool = false")
      .Attr("round_mode: {'HALF_TO_EVEN', 'HALF_UP'} = 'HALF_TO_EVEN'");
  define("QuantizeAndDequantizeV3").Input("num_bits: int32").Attr("range_given: bool = true");
  registry.DefineLike("QuantizeAndDequantizeV4", "QuantizeAndDequantizeV2");
  Define(registry, "QuantizeAndDequantizeV4Grad", {"gradients: T", "input: T", "input_min: T", "input_max: T"},
         {"input_backprop: T", "input_min_backprop: T", "input_max_backprop: T"}, {"T: floattype", "axis: int = -1"})
      .Is(Trait::kGradient)
      .Shape(GradientShape)
      .Cpu(GradientCpu);
}

}  // namespace sluice::internal
