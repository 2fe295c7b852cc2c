// Pooling, through cuDNN, but for MaxPool's gradient: cuDNN doesn't say which of several equal inputs gets it.
#include "gpu/libraries/dnn.h"
#include "gpu/launch/launch.h"
#include "ops/nn/canonical.h"
#include "ops/nn/window_attrs.h"

namespace sluice::internal::gpu {
namespace {

using PoolingDescriptor = Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor>;

std::array<int64_t, 4> WindowSize(const Attrs& attrs) {
  return WindowAttrs(attrs, attrs.Get<Dims>("strides")).PerAxis(attrs.Get<Dims>("ksize"), "ksize");
}

std::array<Window, 2> WindowsOver(const Attrs& attrs, const Shape& images) {
  const WindowAttrs window(attrs, attrs.Get<Dims>("strides"));
  const std::array<int64_t, 4> size = WindowSize(attrs);
  const int height = window.channels_first() ? 2 : 1;
  return {window.Resolve(0, images.dim(height), size[1]), window.Resolve(1, images.dim(height + 1), size[2])};
}

// Only the padding before is given. cuDNN takes an output that is larger than that implies, and pads after to suit.
PoolingDescriptor DescribePooling(const Attrs& attrs, const Shape& images, cudnnPoolingMode_t mode) {
  const auto [y, x] = WindowsOver(attrs, images);
  cudnnPoolingDescriptor_t raw = nullptr;
  Check(cudnnCreatePoolingDescriptor(&raw), "describe a pooling");
  PoolingDescriptor descriptor(raw);
  // A window that is larger than the padded image is beyond what its documentation covers.
  if (y.taps > y.input + 2 * y.padding || x.taps > x.input + 2 * x.padding) throw LeftToCpu();
  CheckOrLeave(cudnnSetPooling2dDescriptor(raw, mode, CUDNN_PROPAGATE_NAN, Narrow(y.taps), Narrow(x.taps),
                                           Narrow(y.padding), Narrow(x.padding), Narrow(y.stride), Narrow(x.stride)),
               "describe a pooling");
  return descriptor;
}

template <cudnnPoolingMode_t kMode>
void PoolGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {0})) return;
  const bool channels_first = ChannelsFirst(k.attrs());
  const PoolingDescriptor pooling = DescribePooling(k.attrs(), k.input(0).shape(), kMode);
  const TensorDescriptor from = DescribeImages(k.input(0).shape(), channels_first),
                         to = DescribeImages(k.output_shape(0), channels_first);
  const Tensor x = Aligned(k, k.input(0));
  void* y = k.output(0).mutable_data();
  GpuOf(k).WithLibraries([&](Gpu::Libraries& libraries) {
    CheckOrLeave(
        cudnnPoolingForward(libraries.dnn.get(), pooling.get(), &kOne, from.get(), x.data(), &kZero, to.get(), y),
        "pool");
  });
}

void AvgPoolGradGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {1})) return;
  const bool channels_first = ChannelsFirst(k.attrs());
  const PoolingDescriptor pooling =
      DescribePooling(k.attrs(), k.output_shape(0), CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING);
  const TensorDescriptor large = DescribeImages(k.output_shape(0), channels_first),
                         small = DescribeImages(k.input(1).shape(), channels_first);
  const Tensor dy = Aligned(k, k.input(1));
  void* dx = k.output(0).mutable_data();
  // A mean's gradient reads neither the forward input nor the output, so the gradients stand in for them.
  GpuOf(k).WithLibraries([&](Gpu::Libraries& libraries) {
    CheckOrLeave(cudnnPoolingBackward(libraries.dnn.get(), pooling.get(), &kOne, small.get(), dy.data(), small.get(),
                                      dy.data(), large.get(), dx, &kZero, large.get(), dx),
                 "differentiate a pooling");
  });
}

// The outputs, from `first` up to `end`, whose windows cover one input.
struct Covering {
  SLUICE_HOST_DEVICE Covering(const Window& w, int64_t input)
      : first(input + w.padding < w.taps ? 0 : (input + w.padding - w.taps) / w.stride + 1),
        end(std::min((input + w.padding) / w.stride + 1, w.output)) {}

  int64_t first, end;
};

// A thread takes one input, and adds up the gradients of the windows in which it is the first of the largest.
void MaxPoolGradGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {2})) return;
  const Shape& shape = k.output_shape(0);
  const std::array<Window, 2> windows = WindowsOver(k.attrs(), shape);
  const Window y = windows[0], x = windows[1];
  const int64_t depth =
      ChannelsFirst(k.attrs()) ? 1 : shape.dim(3);  // With channels first, each is an image of its own.
  const float *images = In<float>(k.input(0)), *gradient = In<float>(k.input(2));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), shape.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t channel = i % depth, pixel = i / depth % (y.input * x.input),
                      image = i / depth / (y.input * x.input);
        const float* plane = images + (i - pixel * depth);
        const Covering rows(y, pixel / x.input), columns(x, pixel % x.input);
        float total = 0;
        for (int64_t row = rows.first; row < rows.end; ++row) {
          for (int64_t column = columns.first; column < columns.end; ++column) {
            const int64_t top = row * y.stride - y.padding, left = column * x.stride - x.padding;
            int64_t best = -1;
            for (int64_t r = std::max<int64_t>(top, 0); r < std::min(top + y.taps, y.input); ++r) {
              for (int64_t c = std::max<int64_t>(left, 0); c < std::min(left + x.taps, x.input); ++c) {
                if (best < 0 || plane[(r * x.input + c) * depth] > plane[best * depth]) best = r * x.input + c;
              }
            }
            if (best == pixel) total += gradient[((image * y.output + row) * x.output + column) * depth + channel];
          }
        }
        result[i] = total;
      });
}

bool PoolsPixels(const Node& node) {
  const Dims& size = node.attrs.Get<Dims>("ksize");
  return size.size() == 4 && size[ChannelsFirst(node.attrs) ? 1 : 3] == 1;
}

}  // namespace

void AddPoolKernels(KernelTable& table) {
  table.Add("MaxPool", Float(), PoolGpu<CUDNN_POOLING_MAX>).If(PoolsPixels);
  table.Add("AvgPool", Float(), PoolGpu<CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING>);
  table.Add("MaxPoolGrad", Float(), MaxPoolGradGpu).Anywhere({"orig_output"});
  table.Add("AvgPoolGrad", Float(), AvgPoolGradGpu).OnHost({"orig_input_shape"});
}

}  // namespace sluice::internal::gpu
