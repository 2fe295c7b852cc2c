// Convolution, pooling, normalisation and the losses of neural networks.
#pragma once

#include <array>
#include <optional>

#include "sluice/scope.h"

namespace sluice::ops {

// The order of a batch of images' axes: batch (N), height, width and channels. NHWC is the faster on a CPU.
enum class DataFormat { kNHWC, kNCHW };

enum class Padding {
  kValid,  // None: only windows that lie wholly inside the image.
  kSame,   // Enough for ceil(size / stride) windows. Where it is odd, the extra goes after.
};

// Pairs are {height, width}, whatever the format.
struct ConvOptions {
  std::array<int64_t, 2> strides = {1, 1};
  Padding padding = Padding::kValid;
  // {top, bottom, left, right}, in place of `padding`.
  std::optional<std::array<int64_t, 4>> explicit_padding;
  std::array<int64_t, 2> dilations = {1, 1};
  DataFormat data_format = DataFormat::kNHWC;
};

// `filter` is [height, width, input channels / groups, output channels].
Output Conv2D(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options = {});
// The gradient of Conv2D's input, which has shape `input_sizes`. This is also the transposed convolution.
Output Conv2DBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter, const Input& out_backprop,
                           const ConvOptions& options = {});
Output Conv2DBackpropFilter(const Scope& s, const Input& input, const Input& filter_sizes, const Input& out_backprop,
                            const ConvOptions& options = {});

// Filters each channel apart. `filter` is [height, width, channels, outputs for each channel].
Output DepthwiseConv2dNative(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options = {});
Output DepthwiseConv2dNativeBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter,
                                          const Input& out_backprop, const ConvOptions& options = {});
Output DepthwiseConv2dNativeBackpropFilter(const Scope& s, const Input& input, const Input& filter_sizes,
                                           const Input& out_backprop, const ConvOptions& options = {});

struct PoolOptions {
  std::array<int64_t, 2> window = {2, 2};
  // Those of `window` if not given, so that windows don't overlap.
  std::optional<std::array<int64_t, 2>> strides;
  Padding padding = Padding::kValid;
  DataFormat data_format = DataFormat::kNHWC;
};

// Padding takes no part in a maximum or a mean.
Output MaxPool(const Scope& s, const Input& input, const PoolOptions& options = {});
Output AvgPool(const Scope& s, const Input& input, const PoolOptions& options = {});

// Volumes are [batch, depth, height, width, channels], and triples {depth, height, width}.
struct Conv3DOptions {
  std::array<int64_t, 3> strides = {1, 1, 1};
  Padding padding = Padding::kValid;
  std::array<int64_t, 3> dilations = {1, 1, 1};
};
struct Pool3DOptions {
  std::array<int64_t, 3> window = {2, 2, 2};
  std::optional<std::array<int64_t, 3>> strides;
  Padding padding = Padding::kValid;
};

Output Conv3D(const Scope& s, const Input& input, const Input& filter, const Conv3DOptions& options = {});
Output Conv3DBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter, const Input& out_backprop,
                           const Conv3DOptions& options = {});
Output MaxPool3D(const Scope& s, const Input& input, const Pool3DOptions& options = {});
Output AvgPool3D(const Scope& s, const Input& input, const Pool3DOptions& options = {});

// These two take NHWC images, and no explicit padding.
// The largest sum of a pixel and its weight in `filter`, which is [height, width, channels].
Output Dilation2D(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options = {});
// The pixels under each window, side by side as channels.
Output ExtractImagePatches(const Scope& s, const Input& input, const std::array<int64_t, 2>& window,
                           const ConvOptions& options = {});

// Adds the vector `bias` along the channels: the last axis, or with kNCHW the second.
Output BiasAdd(const Scope& s, const Input& value, const Input& bias, DataFormat data_format = DataFormat::kNHWC);

struct BatchNormOptions {
  float epsilon = 1e-4F;
  // Normalises by the batch's own mean and variance, and not by those given, which may then be empty.
  bool is_training = true;
  // In training, the statistics returned are this much of the batch's, and the rest of those given.
  float exponential_avg_factor = 1;
  DataFormat data_format = DataFormat::kNHWC;
};

struct BatchNormResult {
  Output y;
  Output batch_mean, batch_variance;  // The variance is the unbiased estimate. Gradients treat both as constants.
};

// (x - mean) / sqrt(variance + epsilon) * scale + offset, for each channel of the images `x`.
BatchNormResult FusedBatchNorm(const Scope& s, const Input& x, const Input& scale, const Input& offset,
                               const Input& mean, const Input& variance, const BatchNormOptions& options = {});

struct LRNOptions {
  int64_t depth_radius = 5;
  float bias = 1;
  float alpha = 1;
  float beta = 0.5F;
};

// Local response normalisation: input / (bias + alpha * the sum of squares over nearby channels) ^ beta.
Output LRN(const Scope& s, const Input& input, const LRNOptions& options = {});

// Both work along the last axis.
Output Softmax(const Scope& s, const Input& logits);
Output LogSoftmax(const Scope& s, const Input& logits);

// The loss of each row of `logits`, which is [batch, classes]. `labels` holds a distribution for each row.
Output SoftmaxCrossEntropyWithLogits(const Scope& s, const Input& logits, const Input& labels);
// The same, where `labels` holds a class for each row. One out of range fails the run.
Output SparseSoftmaxCrossEntropyWithLogits(const Scope& s, const Input& logits, const Input& labels);

// Clamps to [low, high] and rounds to one of 2^bits levels, for training a model that will run on integers. The bounds
// are scalars, or vectors along the last axis.
Output FakeQuant(const Scope& s, const Input& x, const Input& low, const Input& high, int bits = 8);

// Half the sum of squares.
Output L2Loss(const Scope& s, const Input& t);

struct TopKResult {
  Output values, indices;
};

// The `k` largest along the last axis, largest first. Of equals, the earlier comes first.
TopKResult TopK(const Scope& s, const Input& input, const Input& k);
// Whether each row's target class has one of its `k` largest predictions. Ties count as in.
Output InTopK(const Scope& s, const Input& predictions, const Input& targets, const Input& k);

}  // namespace sluice::ops
