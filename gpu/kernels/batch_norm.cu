// FusedBatchNorm and its gradient, through cuDNN. The reserve spaces hold the mean and the variance, as a CPU's do, so
// either half may run on either device.
#include <cmath>

#include "gpu/libraries/dnn.h"
#include "gpu/launch/launch.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {
namespace {

// Images of any rank, and the vectors that have a value for each of their channels.
struct Description {
  Description(const KernelContext& k, const Shape& x) {
    constexpr int64_t kLargestBatch = 65535;  // cuDNN's kernels give an image a row of their grid.
    const bool channels_first = ChannelsFirst(k.attrs());
    channels = x.dim(channels_first ? 1 : -1);
    if (x.size() == 0 || x.dim(0) > kLargestBatch) throw LeftToCpu();
    count = x.size() / channels;
    const int64_t width = x.dim(channels_first ? -1 : -2), height = count / x.dim(0) / width;
    run = channels_first ? height * width : 1;
    images =
        DescribeImages(FromChannelsLast({x.dim(0), height, width, channels}, channels_first).ToShape(), channels_first);
    vectors = DescribeImages({1, channels, 1, 1}, true);
  }

  int64_t channels, count;  // The number of values in each channel.
  int64_t run;              // How many neighbouring elements share one.
  TensorDescriptor images, vectors;
};

void Infer(KernelContext& k, const Description& d, const Tensor& x, const Tensor& scale, const Tensor& offset) {
  const Tensor mean = Aligned(k, k.input(3)), variance = Aligned(k, k.input(4));
  void* y = k.output(0).mutable_data();
  GpuOf(k).WithLibraries([&](Gpu::Libraries& libraries) {
    CheckOrLeave(cudnnBatchNormalizationForwardInference(libraries.dnn.get(), CUDNN_BATCHNORM_SPATIAL, &kOne, &kZero,
                                                         d.images.get(), x.data(), d.images.get(), y, d.vectors.get(),
                                                         scale.data(), offset.data(), mean.data(), variance.data(),
                                                         k.attr<float>("epsilon")),
                 "normalise");
  });
  for (int i = 1; i < 5; ++i) {
    if (k.needs_output(i)) k.set_output(i, i % 2 ? mean : variance);
  }
}

void Train(KernelContext& k, const Description& d, const Tensor& x, const Tensor& scale, const Tensor& offset) {
  // With a factor of 1, cuDNN's running statistics become the batch's. It multiplies what they held by 0, so no NaN.
  for (const int i : {3, 4}) FillZeros(k.output(i));
  float *mean = Out<float>(k.output(3)), *variance = Out<float>(k.output(4));
  void* y = k.output(0).mutable_data();
  GpuOf(k).WithLibraries([&](Gpu::Libraries& libraries) {
    CheckOrLeave(cudnnBatchNormalizationForwardTraining(libraries.dnn.get(), CUDNN_BATCHNORM_SPATIAL, &kOne, &kZero,
                                                        d.images.get(), x.data(), d.images.get(), y, d.vectors.get(),
                                                        scale.data(), offset.data(), 1.0, mean, variance,
                                                        k.attr<float>("epsilon"), nullptr, nullptr),
                 "normalise");
  });
  const float factor = k.attr<float>("exponential_avg_factor"), count = static_cast<float>(d.count);
  const float *old_mean = In<float>(k.input(3)), *old_variance = In<float>(k.input(4));
  float *new_mean = Out<float>(k.output(1)), *new_variance = Out<float>(k.output(2));
  ForEach(
      GpuOf(k), d.channels, SLUICE_KERNEL(int64_t c) {
        const float unbiased = count > 1 ? variance[c] : 0;
        new_mean[c] = factor == 1 ? mean[c] : (1 - factor) * old_mean[c] + factor * mean[c];
        new_variance[c] = factor == 1 ? unbiased : (1 - factor) * old_variance[c] + factor * unbiased;
        variance[c] = unbiased * ((count - 1) / count);
      });
}

void BatchNormGpu(KernelContext& k) {
  const Description d(k, k.input(0).shape());
  const Tensor x = Aligned(k, k.input(0)), scale = Aligned(k, k.input(1)), offset = Aligned(k, k.input(2));
  (k.attr<bool>("is_training") ? Train : Infer)(k, d, x, scale, offset);
  if (k.num_outputs() > 5 && k.needs_output(5)) FillZeros(k.output(5));
}

void BatchNormGradGpu(KernelContext& k) {
  const Description d(k, k.input(1).shape());
  const Tensor dy = Aligned(k, k.input(0)), x = Aligned(k, k.input(1));
  const Tensor scale = Aligned(k, k.input(2)), mean = Aligned(k, k.input(3));
  const float epsilon = k.attr<float>("epsilon");
  Tensor inverse_deviation = k.Allocate(DType::kFloat, {d.channels});
  const float* variance = In<float>(k.input(4));
  float *inverse = Out<float>(inverse_deviation), *dx = Out<float>(k.output(0));
  ForEach(GpuOf(k), d.channels, SLUICE_KERNEL(int64_t c) { inverse[c] = 1 / std::sqrt(variance[c] + epsilon); });
  void *dscale = k.output(1).mutable_data(), *doffset = k.output(2).mutable_data();
  GpuOf(k).WithLibraries([&](Gpu::Libraries& libraries) {
    CheckOrLeave(
        cudnnBatchNormalizationBackward(libraries.dnn.get(), CUDNN_BATCHNORM_SPATIAL, &kOne, &kZero, &kOne, &kZero,
                                        d.images.get(), x.data(), d.images.get(), dy.data(), d.images.get(), dx,
                                        d.vectors.get(), scale.data(), dscale, doffset, epsilon, mean.data(), inverse),
        "differentiate a normalisation");
  });
  k.output(3);
  k.output(4);
  if (k.attr<bool>("is_training")) return;

  // Fixed statistics don't move with x, as cuDNN took them to. Its other two results stand.
  const float *gradient = In<float>(dy), *gain = In<float>(scale);
  const int64_t run = d.run, channels = d.channels;
  ForEach(
      GpuOf(k), x.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t c = i / run % channels;
        dx[i] = gradient[i] * gain[c] * inverse[c];
      });
}

bool HasValidEpsilon(const Node& node) { return node.attrs.Get<float>("epsilon") >= 0; }

}  // namespace

void AddBatchNormKernels(KernelTable& table) {
  for (const char* version : {"", "V2", "V3"}) {
    table.Add(StrCat("FusedBatchNorm", version), Float(), BatchNormGpu).If(HasValidEpsilon);
    table.Add(StrCat("FusedBatchNormGrad", version), Float(), BatchNormGradGpu)
        .Anywhere({"reserve_space_3"})
        .If(HasValidEpsilon);
  }
}

}  // namespace sluice::internal::gpu
