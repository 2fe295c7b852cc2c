// Ops on the patches under a sliding window: copying them out, and greyscale dilation, which is a convolution with
// (max, +) in place of (+, ×).
#include <algorithm>
#include <limits>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "ops/nn/sliding.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

template <int kRank>
void PatchesShape(ShapeContext& c) {
  const PartialShape input = c.InputOfRank(0, kRank);
  const Sliding sliding(c.attrs(), kRank);
  const PartialShape taps = sliding.Spatial("ksizes");
  c.set_output(0, sliding.OutputShape(input, taps, taps.size() * input.dim(-1)));
}

// A copy for each tap. What lies in the padding is zero.
void PatchesCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Sliding sliding(k.attrs(), x.rank());
  const Windows windows = sliding.Resolve(x.shape(), sliding.Spatial("ksizes"));
  if (std::ranges::any_of(windows, &Window::padded)) FillWithZeros(out, k.pool());
  const auto& [z, y, w] = windows;
  const Dims from_strides = Shape{x.dim(0), z.input, y.input, w.input, x.dim(-1)}.strides();
  const Dims to_strides = Shape{x.dim(0), z.output, y.output, w.output, out.dim(-1)}.strides();
  for (int64_t tap = 0; tap < z.taps * y.taps * w.taps; ++tap) {
    Dims sizes = {x.dim(0), 0, 0, 0, x.dim(-1)};
    Layout from{from_strides}, to{to_strides, tap * x.dim(-1)};
    for (int64_t axis = 3, rest = tap; axis > 0; rest /= windows[--axis].taps) {
      const Window& window = windows[axis - 1];
      const Range outputs = window.Outputs(rest % window.taps);
      sizes[axis] = std::max<int64_t>(outputs.size(), 0);
      from.offset += window.Input(outputs.begin, rest % window.taps) * from_strides[axis];
      from.strides[axis] *= window.stride;
      to.offset += outputs.begin * to_strides[axis];
    }
    StridedCopy(sizes, from, to).Run(x, out, k.pool());
  }
}

// `kResult` is the input whose gradient the op gives, or -1.
template <int kResult>
void DilationShape(ShapeContext& c) {
  const PartialShape input = c.InputOfRank(0, 4), filter = c.InputOfRank(1, 3);
  const PartialShape output = Sliding(c.attrs(), 4).OutputShape(input, filter, c.Merge(input.dim(3), filter.dim(2)));
  if (kResult < 0) return c.set_output(0, output);
  CheckGradientShape(c, 2, output);
  c.set_output(0, kResult == 0 ? input : filter);
}

// Passes each output's offset and value, and the offsets in the input and the filter of the first sum that has it.
// Those are -1 if the window holds only padding.
template <typename T, typename Visit>
void Dilate(const Attrs& attrs, const Tensor& images, const Tensor& filter, Visit visit) {
  const auto [z, y, x] = Sliding(attrs, 4).Resolve(images.shape(), filter.shape().dims());
  const T *pixels = images.values<T>().data(), *weights = filter.values<T>().data();
  const int64_t channels = images.dim(3);
  for (int64_t pixel = 0, output = 0; pixel < images.dim(0) * y.output * x.output; ++pixel) {
    const int64_t column = pixel % x.output, row = pixel / x.output % y.output, image = pixel / x.output / y.output;
    const Range ys = y.Taps(row), xs = x.Taps(column);
    for (int64_t channel = 0; channel < channels; ++channel) {
      T best = std::numeric_limits<T>::lowest();
      std::array<int64_t, 2> from = {-1, -1};
      for (int64_t i = ys.begin; i < ys.end; ++i) {
        for (int64_t j = xs.begin; j < xs.end; ++j) {
          const int64_t at = ((image * y.input + y.Input(row, i)) * x.input + x.Input(column, j)) * channels + channel;
          const int64_t tap = (i * x.taps + j) * channels + channel;
          const T sum = T(ComputeType<T>(pixels[at]) + ComputeType<T>(weights[tap]));
          if (sum > best) {
            best = sum;
            from = {at, tap};
          }
        }
      }
      visit(output++, best, from);
    }
  }
}

template <int kResult>
void DilationCpu(KernelContext& k) {
  ComputeCanonical(k, 0, false, [&](Tensor& result) {
    const Tensor images = CanonicalInput(k, 0), filter = CanonicalInput(k, 1);
    const Tensor dy = kResult < 0 ? Tensor() : CanonicalInput(k, 2);
    FillWithZeros(result, k.pool());
    Dispatch<TypeList<float, double, int64_t>>(result.dtype(), [&]<typename T>() {
      T* out = result.mutable_values<T>().data();
      Dilate<T>(k.attrs(), images, filter, [&](int64_t output, T value, std::array<int64_t, 2> from) {
        if constexpr (kResult < 0) {
          out[output] = value;
        } else if (from[kResult] >= 0) {
          out[from[kResult]] = T(ComputeType<T>(out[from[kResult]]) + ComputeType<T>(dy.values<T>()[output]));
        }
      });
    });
  });
}

}  // namespace

void RegisterPatchOps(OpRegistry& registry) {
  constexpr std::string_view kStrides = "strides: list(int)", kRates = "rates: list(int)",
                             kPadding = "padding: {'SAME', 'VALID'}";
  Define(registry, "ExtractImagePatches", {"images: T"}, {"patches: T"},
         {"T: {numbertype, bool}", "ksizes: list(int)", kStrides, kRates, kPadding})
      .Shape(PatchesShape<4>)
      .Cpu(PatchesCpu);
  Define(registry, "ExtractVolumePatches", {"input: T"}, {"patches: T"},
         {"T: realnumbertype", "ksizes: list(int)", kStrides, kPadding})
      .Shape(PatchesShape<5>)
      .Cpu(PatchesCpu);
  const Specs attrs = {"T: realnumbertype", kStrides, kRates, kPadding};
  const Specs with_gradient = {"input: T", "filter: T", "out_backprop: T"};
  Define(registry, "Dilation2D", {"input: T", "filter: T"}, {"output: T"}, attrs)
      .Shape(DilationShape<-1>)
      .Cpu(DilationCpu<-1>);
  Define(registry, "Dilation2DBackpropInput", with_gradient, {"in_backprop: T"}, attrs)
      .Is(Trait::kGradient)
      .Shape(DilationShape<0>)
      .Cpu(DilationCpu<0>);
  Define(registry, "Dilation2DBackpropFilter", with_gradient, {"filter_backprop: T"}, attrs)
      .Is(Trait::kGradient)
      .Shape(DilationShape<1>)
      .Cpu(DilationCpu<1>);
}

}  // namespace sluice::internal
