// Fake quantisation: clamps floats to a range and rounds them to evenly spaced levels in it, for training a model that
// will run on integers. The range is an attribute, an input, or an input for each channel of the last axis.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/quantize/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// A range, moved a little so that 0 is one of its levels. The arithmetic is TensorFlow's, in float, since a number
// halfway between two levels must go to the same one.
struct Levels {
  Levels(const Attrs& attrs, float given_low, float given_high) : unset(given_low == 0 && given_high == 0) {
    const float first = attrs.Get<bool>("narrow_range") ? 1 : 0;
    const auto last = static_cast<float>((1 << attrs.Get<int64_t>("num_bits")) - 1);
    step = (given_high - given_low) / (last - first);
    scale = (last - first) / (given_high - given_low);
    const float zero = std::round(std::clamp(first - given_low / step, first, last));
    low = (first - zero) * step;
    high = (last - zero) * step;
    steps_below = zero - first;
  }

  bool unset;  // A range that has yet to see data gives zeros, and lets the gradient pass.
  float low, high, step, scale, steps_below;
};

// The inputs that give the range, if any do, start at `first`.
std::vector<Levels> LevelsOf(const KernelContext& k, int first) {
  if (k.num_inputs() == first) return {Levels(k.attrs(), k.attr<float>("min"), k.attr<float>("max"))};
  std::vector<Levels> levels;
  for (int64_t i = 0; i < k.input(first).size(); ++i) {
    levels.emplace_back(k.attrs(), k.input(first).values<float>()[i], k.input(first + 1).values<float>()[i]);
  }
  return levels;
}

// The gradient ops have one more input at the front.
template <int kFirst>
void FakeQuantShape(ShapeContext& c) {
  const int64_t bits = c.attr<int64_t>("num_bits");
  if (bits < 2 || bits > 16) throw InvalidArgument("'num_bits' must be in [2, 16], but is ", bits);
  const PartialShape x = c.Merge(c.input(0), c.input(kFirst - 1));
  c.set_output(0, x);
  if (c.num_inputs() == kFirst) {
    const float low = c.attr<float>("min"), high = c.attr<float>("max");
    if (!(low < high)) throw InvalidArgument("'min' must be below 'max', but they are ", low, " and ", high);
    return;
  }
  PartialShape range = c.op().find("PerChannel") == std::string::npos ? PartialShape() : PartialShape{x.dim(-1)};
  for (const int i : {kFirst, kFirst + 1}) range = c.Merge(range, c.InputOfRank(i, range.rank()));
  for (int i = 1; i < c.num_outputs(); ++i) c.set_output(i, range);
}

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

// Four numbers at a time, since quantised models have one of these ops after every layer. NaN passes through.
template <bool kDivides>
Floats Snap(Floats x, const Levels& l) {
  const Floats capped = x > l.high ? l.high : x;
  const Floats clamped = x < l.low ? l.low : capped;
  const Floats steps = (kDivides ? (clamped - l.low) / l.step : (clamped - l.low) * l.scale) - l.steps_below + 0.5f;
  const Floats truncated = __builtin_convertvector(__builtin_convertvector(steps == steps ? steps : 0, Ints), Floats);
  const Floats floored = truncated > steps ? truncated - 1 : truncated;
  return steps == steps ? floored * l.step : steps;
}

template <bool kDivides>
void FakeQuantCpu(KernelContext& k) {
  const std::vector<Levels> levels = LevelsOf(k, 1);
  const float* x = k.input(0).values<float>().data();
  const std::span<float> out = k.OutputReusing(0, {0}).mutable_values<float>();
  k.pool().ParallelFor(std::ssize(out), 2, [&](int64_t begin, int64_t end) {
    int64_t i = begin;
    if (const Levels only = levels[0]; levels.size() == 1 && !only.unset) {
      for (Floats four; i + 4 <= end; i += 4) {
        std::memcpy(&four, x + i, sizeof four);
        four = Snap<kDivides>(four, only);
        std::memcpy(&out[i], &four, sizeof four);
      }
    }
    for (; i < end; ++i) {
      const Levels& own = levels[i % levels.size()];
      out[i] = own.unset ? 0 : Snap<kDivides>(Floats{x[i]}, own)[0];
    }
  });
}

// The gradient of a number outside the range goes to the end that it was clamped to.
void GradientCpu(KernelContext& k) {
  const std::vector<Levels> levels = LevelsOf(k, 2);
  const std::span<const float> dy = k.input(0).values<float>(), x = k.input(1).values<float>();
  const std::span<float> dx = k.output(0).mutable_values<float>();
  std::vector<double> below(levels.size()), above(levels.size());
  for (size_t row = 0; row < x.size(); row += levels.size()) {
    for (size_t channel = 0, i = row; channel < levels.size(); ++channel, ++i) {
      const Levels& own = levels[channel];
      dx[i] = own.unset || (x[i] >= own.low && x[i] <= own.high) ? dy[i] : 0;
      if (x[i] < own.low) below[channel] += dy[i];
      if (x[i] > own.high) above[channel] += dy[i];
    }
  }
  if (k.num_outputs() == 1) return;
  std::ranges::copy(below, k.output(1).mutable_values<float>().begin());
  std::ranges::copy(above, k.output(2).mutable_values<float>().begin());
}

}  // namespace

void RegisterFakeQuantOps(OpRegistry& registry) {
  const Specs bits = {"num_bits: int = 8", "narrow_range: bool = false"};
  Define(registry, "FakeQuantWithMinMaxArgs", {"inputs: float"}, {"outputs: float"}, bits)
      .Attr("min: float = -6")
      .Attr("max: float = 6")
      .Shape(FakeQuantShape<1>)
      .Cpu(FakeQuantCpu<false>);
  Define(registry, "FakeQuantWithMinMaxArgsGradient", {"gradients: float", "inputs: float"}, {"backprops: float"}, bits)
      .Is(Trait::kGradient)
      .Attr("min: float = -6")
      .Attr("max: float = 6")
      .Shape(FakeQuantShape<2>)
      .Cpu(GradientCpu);
  Define(registry, "FakeQuantWithMinMaxVars", {"inputs: float", "min: float", "max: float"}, {"outputs: float"}, bits)
      .Shape(FakeQuantShape<1>)
      .Cpu(FakeQuantCpu<true>);
  Define(registry, "FakeQuantWithMinMaxVarsGradient", {"gradients: float", "inputs: float", "min: float", "max: float"},
         {"backprops_wrt_input: float", "backprop_wrt_min: float", "backprop_wrt_max: float"}, bits)
      .Is(Trait::kGradient)
      .Shape(FakeQuantShape<2>)
      .Cpu(GradientCpu);
  registry.DefineLike("FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxVars").Cpu(FakeQuantCpu<false>);
  registry.DefineLike("FakeQuantWithMinMaxVarsPerChannelGradient", "FakeQuantWithMinMaxVarsGradient");
}

}  // namespace sluice::internal
