#include "sluice/gradient_check.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::DataFormat;
using ops::Padding;

class NnGradientTest : public ::testing::Test {
 protected:
  // A placeholder of unknown sizes, to differentiate at random values.
  Output Point(const Shape& shape, double low = -1, double high = 1) {
    const Output x = ops::Placeholder(s_, type_, PartialShape::OfRank(shape.rank()));
    at_.push_back({x, RandomTensor(type_, shape, static_cast<uint32_t>(at_.size() + 1), low, high)});
    return x;
  }

  // Checks the first `orders` derivatives. The sine makes each one's upstream gradient vary with the inputs.
  void Check(Output y, int orders = 2) {
    std::vector<Output> xs, ys = {y};
    for (const Feed& feed : at_) xs.push_back(feed.output);
    for (int order = 1; order <= orders; ++order) {
      EXPECT_LT(GradientError(s_, ys, at_), type_ == DType::kDouble ? 1e-6 : 1e-2) << y.name() << ", order " << order;
      for (Output& each : ys) each = ops::Sin(s_, each);
      if (order < orders) ys = Gradients(s_, ys, xs);
    }
    at_.clear();
  }

  Scope s_;
  DType type_ = DType::kDouble;
  std::vector<Feed> at_;
};

TEST_F(NnGradientTest, Convolutions) {
  Check(ops::Conv2D(s_, Point({2, 4, 3, 2}), Point({2, 3, 2, 2}), {.strides = {2, 1}, .padding = Padding::kSame}));
  Check(ops::Conv2D(s_, Point({1, 4, 3, 3}), Point({2, 2, 2, 2}),
                    {.explicit_padding = {{1, 0, 0, 2}}, .dilations = {1, 2}, .data_format = DataFormat::kNCHW}));
  Check(ops::DepthwiseConv2dNative(s_, Point({1, 4, 4, 2}), Point({2, 2, 2, 2}), {.strides = {2, 2}}));
}

TEST_F(NnGradientTest, Pooling) {
  const ops::PoolOptions overlapping{.window = {2, 3}, .strides = {{1, 2}}, .padding = Padding::kSame};
  Check(ops::MaxPool(s_, Point({1, 3, 4, 2}), overlapping), 3);
  Check(ops::AvgPool(s_, Point({1, 3, 4, 2}), overlapping));
  Check(s_.Apply("MaxPoolV2", {Point({1, 2, 4, 2}), {1, 1, 2, 2}, {1, 1, 2, 1}},
                 {{"padding", "VALID"}, {"data_format", "NCHW"}}),
        3);
}

TEST_F(NnGradientTest, Biases) {
  Check(ops::BiasAdd(s_, Point({2, 3}), Point({3})));
  Check(ops::BiasAdd(s_, Point({2, 3, 2}), Point({3}), DataFormat::kNCHW));
  Check(s_.Apply("BiasAddV1", {Point({2, 3}), Point({3})}));
}

TEST_F(NnGradientTest, SoftmaxAndLosses) {
  Check(ops::Softmax(s_, Point({2, 2, 3})));
  Check(ops::LogSoftmax(s_, Point({2, 3})));
  Check(ops::SoftmaxCrossEntropyWithLogits(s_, Point({2, 3}), ops::Softmax(s_, Point({2, 3}))));
  Check(ops::SoftmaxCrossEntropyWithLogits(s_, Point({1, 3}), ops::Softmax(s_, Point({2, 3}))));
  Check(ops::SparseSoftmaxCrossEntropyWithLogits(s_, Point({2, 3}), {2, 0}));
  Check(ops::L2Loss(s_, Point({2, 3})));
  Check(ops::TopK(s_, Point({2, 2, 4}), 2).values);
  Check(ops::TopK(s_, Point({4}), 2).values);
}

TEST_F(NnGradientTest, OldBatchNorm) {
  for (const bool scaled : {false, true}) {
    Check(s_.Apply("BatchNormWithGlobalNormalization",
                   {Point({2, 1, 2, 2}), Point({2}), Point({2}, 1, 2), Point({2}), Point({2})},
                   {{"variance_epsilon", 0.01}, {"scale_after_normalization", scaled}}));
  }
}

// These ops have no float64 form.
TEST_F(NnGradientTest, FusedBatchNormAndLrn) {
  type_ = DType::kFloat;
  const Tensor mean = Tensor::Of<float>({0.1F, -0.2F}), variance = Tensor::Of<float>({0.5F, 2});
  for (const bool training : {false, true}) {
    Check(ops::FusedBatchNorm(s_, Point({2, 1, 3, 2}), Point({2}), Point({2}), mean, variance,
                              {.epsilon = 0.1F, .is_training = training})
              .y);
    Check(s_.Apply("FusedBatchNormV3", {Point({2, 2, 1, 3}), Point({2}), Point({2}), mean, variance},
                   {{"is_training", training}, {"data_format", "NCHW"}}));
  }
  Check(ops::LRN(s_, Point({1, 1, 2, 5}), {.depth_radius = 1, .alpha = 0.7F, .beta = 0.6F}));
}

}  // namespace
}  // namespace sluice
