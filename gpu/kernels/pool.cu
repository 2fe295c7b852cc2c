// Pooling and its gradients. A thread takes one element of the result.
#include "gpu/kernels/images.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/launch/launch.h"
#include "ops/nn/window_attrs.h"

namespace sluice::internal::gpu {
namespace {

// Some places along one axis, from `first` up to `end`.
struct Span {
  SLUICE_DEVICE int64_t size() const { return end - first; }

  int64_t first, end;
};

struct PoolAxis {
  explicit PoolAxis(const Window& window) : w(window), stride(window.stride) {}

  SLUICE_DEVICE Span InputsOf(int64_t output) const {
    const int64_t first = output * w.stride - w.padding;
    return {std::max<int64_t>(first, 0), std::min(first + w.taps, w.input)};
  }
  SLUICE_DEVICE Span OutputsOver(int64_t input) const {
    const int64_t at = input + w.padding;
    return {at < w.taps ? 0 : (at - w.taps) / stride + 1, std::min(at / stride + 1, w.output)};
  }

  Window w;
  Divider stride;
};

struct Pooling {
  static PoolAxis Along(int axis, const Attrs& attrs, const Shape& images) {
    const WindowAttrs window(attrs, attrs.Get<Dims>("strides"));
    const int64_t taps = window.PerAxis(attrs.Get<Dims>("ksize"), "ksize")[1 + axis];
    return PoolAxis(window.Resolve(axis, images.dim((window.channels_first() ? 2 : 1) + axis), taps));
  }

  Pooling(const Attrs& attrs, const Shape& inputs, const Shape& outputs)
      : large(inputs, ChannelsFirst(attrs)),
        small(outputs, ChannelsFirst(attrs)),
        y(Along(0, attrs, inputs)),
        x(Along(1, attrs, inputs)) {}

  // Calls `visit` with the offset of each input under the window at `at`.
  template <typename Visit>
  SLUICE_DEVICE void ForEachInput(const Images::Place& at, Visit visit) const {
    const Span rows = y.InputsOf(at.y), columns = x.InputsOf(at.x);
    for (int64_t row = rows.first; row < rows.end; ++row) {
      for (int64_t column = columns.first; column < columns.end; ++column)
        visit(large(at.image, row, column, at.channel));
    }
  }

  // Sums `share(place, gradient)` over the windows that cover input `i`.
  template <typename Share>
  SLUICE_DEVICE float Gather(int64_t i, const float* gradient, Share share) const {
    const Images::Place at = large.PlaceOf(i);
    const Span rows = y.OutputsOver(at.y), columns = x.OutputsOver(at.x);
    float total = 0;
    for (int64_t row = rows.first; row < rows.end; ++row) {
      for (int64_t column = columns.first; column < columns.end; ++column)
        total +=
            share(Images::Place{at.image, row, column, at.channel}, gradient[small(at.image, row, column, at.channel)]);
    }
    return total;
  }

  SLUICE_DEVICE float Count(const Images::Place& at) const {
    return static_cast<float>(y.InputsOf(at.y).size() * x.InputsOf(at.x).size());
  }

  Images large, small;
  PoolAxis y, x;
};

template <bool kMean>
void PoolGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {0})) return;
  const Pooling pooling(k.attrs(), k.input(0).shape(), k.output_shape(0));
  const float* images = In<float>(k.input(0));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = pooling.small.PlaceOf(i);
        float total = kMean ? 0 : -INFINITY;
        pooling.ForEachInput(at, [&](int64_t input) {
          total = kMean ? total + images[input] : formula::Maximum()(total, images[input]);
        });
        result[i] = kMean ? total / pooling.Count(at) : total;
      });
}

void AvgPoolGradGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {1})) return;
  const Pooling pooling(k.attrs(), k.output_shape(0), k.input(1).shape());
  const float* gradient = In<float>(k.input(1));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        result[i] =
            pooling.Gather(i, gradient, [&](const Images::Place& at, float dy) { return dy / pooling.Count(at); });
      });
}

// A window's gradient goes to the first of its largest inputs.
void MaxPoolGradGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {2})) return;
  const Pooling pooling(k.attrs(), k.output_shape(0), k.input(2).shape());
  const float *images = In<float>(k.input(0)), *gradient = In<float>(k.input(2));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        result[i] = pooling.Gather(i, gradient, [&](const Images::Place& at, float dy) {
          int64_t best = -1;
          pooling.ForEachInput(at,
                               [&](int64_t input) { best = best < 0 || images[input] > images[best] ? input : best; });
          return best == i ? dy : 0;
        });
      });
}

bool PoolsPixels(const Node& node) {
  const Dims& size = node.attrs.Get<Dims>("ksize");
  return size.size() == 4 && size[ChannelsFirst(node.attrs) ? 1 : 3] == 1;
}

}  // namespace

void AddPoolKernels(KernelTable& table) {
  table.Add("MaxPool", Float(), PoolGpu<false>).If(PoolsPixels);
  table.Add("AvgPool", Float(), PoolGpu<true>);
  table.Add("MaxPoolGrad", Float(), MaxPoolGradGpu).Anywhere({"orig_output"});
  table.Add("AvgPoolGrad", Float(), AvgPoolGradGpu).OnHost({"orig_input_shape"});
}

}  // namespace sluice::internal::gpu
