// A depthwise convolution does so little arithmetic that a pass for its epilogue would double its time, and cuDNN fuses
// few activations. So it has a kernel of its own, which reads the filter as TensorFlow lays it out.
#include "gpu/kernels/depthwise.h"

#include "gpu/kernels/images.h"
#include "gpu/tasks/pieces.h"

namespace sluice::internal::gpu {
namespace {

SLUICE_DEVICE float Activated(const Activation& activation, float x) {
  x = task::LeakyRelu()(x, 0, 0, activation.negative_slope);
  x = task::Minimum()(task::Maximum()(x, activation.floor), activation.ceiling);
  switch (activation.gate) {
    case Gate::kSwish: return task::Swish()(x);
    case Gate::kHardSwish: return task::HardSwish()(x);
    case Gate::kTanhGelu: return task::TanhGelu()(x);
    case Gate::kGelu: return task::Gelu()(x);
    default: return x;
  }
}

const float* FloatsOrNull(const Tensor& x) { return x ? In<float>(x) : nullptr; }

}  // namespace

void ConvolveDepthwise(KernelContext& k, const ConvShape& shape, bool channels_first, const EpilogueLeft& epilogue,
                       Tensor& output) {
  const Images from(k.input(0).shape(), channels_first), to(output.shape(), channels_first);
  const Window rows = shape.y, columns = shape.x;
  const Divider multiplier(shape.out_channels / shape.in_channels);
  const int64_t channels = shape.out_channels;
  const float *input = In<float>(k.input(0)), *filter = In<float>(k.input(1));
  const float *scale = FloatsOrNull(epilogue.scale), *bias = FloatsOrNull(epilogue.bias),
              *addend = FloatsOrNull(epilogue.addend);
  const Activation activation = epilogue.activation;
  float* result = Out<float>(output);
  ForEach(
      GpuOf(k), output.size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = to.PlaceOf(i);
        const int64_t source = at.channel / multiplier;
        float sum = 0;
        for (int r = 0; r < rows.taps; ++r) {
          const int64_t y = at.y * rows.stride + r * rows.dilation - rows.padding;
          for (int c = 0; c < columns.taps && y >= 0 && y < rows.input; ++c) {
            const int64_t x = at.x * columns.stride + c * columns.dilation - columns.padding;
            if (x < 0 || x >= columns.input) continue;
            sum = std::fma(input[from(at.image, y, x, source)], filter[(r * columns.taps + c) * channels + at.channel],
                           sum);
          }
        }
        if (scale) sum *= scale[at.channel];
        if (bias) sum += bias[at.channel];
        if (addend) sum += addend[i];
        result[i] = Activated(activation, sum);
      });
}

}  // namespace sluice::internal::gpu
