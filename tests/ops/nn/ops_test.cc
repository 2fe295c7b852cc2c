// Pooling, normalisation, biases, softmax, the losses and top-k.
#include <cmath>
#include <limits>

#include "sluice/ops/nn.h"
#include "tests/support/each_target.h"
#include "tests/support/on_gpu.h"

namespace sluice {
namespace {

using ops::DataFormat;
using ops::Padding;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN(), kInfinity = std::numeric_limits<float>::infinity();

Tensor Floats(std::initializer_list<float> values, const Shape& shape) { return Tensor::Of(values, shape); }
Tensor Floats(std::initializer_list<float> values) { return Tensor::Of(values); }

using NnKernelTest = EachTarget;
SLUICE_FOR_EACH_TARGET(NnKernelTest);

// 37 channels are whole vectors and a remainder on every target.
TEST_P(NnKernelTest, AgreesWithFloat64) {
  const auto run = [](DType type) {
    const Scope s;
    const auto random = [&](const Shape& shape, uint32_t seed) {
      return RandomTensor(DType::kFloat, shape, seed, -9, 9).Cast(type);
    };
    const Tensor x = random({3, 7, 8, 37}, 1), dy = random({3, 4, 4, 37}, 2), rows = x.Reshaped({168, 37});
    const Attrs window = {{"ksize", Dims{1, 3, 3, 1}}, {"strides", Dims{1, 2, 2, 1}}, {"padding", "SAME"}};
    const Output largest = s.Apply("MaxPool", {x}, window);
    return Session(s.graph(), {.threads = 3, .optimize = false})
        .Run({}, {largest, s.Apply("MaxPoolGrad", {x, largest, dy}, window),
                  s.Apply("MaxPoolGradGrad", {x, largest, random(x.shape(), 3)}, window),
                  s.Apply("AvgPool", {x}, window), s.Apply("AvgPoolGrad", {x.shape(), dy}, window),
                  ops::BiasAdd(s, x, random({37}, 4)), ops::BiasAdd(s, x.Reshaped({2072, 3}), random({3}, 6)),
                  s.Apply("BiasAddGrad", {x}), ops::Softmax(s, x), ops::LogSoftmax(s, x), ops::L2Loss(s, x),
                  ops::SoftmaxCrossEntropyWithLogits(s, rows, ops::Softmax(s, random({37}, 5)))});
  };
  const std::vector<Tensor> got = run(DType::kFloat), wanted = run(DType::kDouble);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_THAT(got[i], IsTensor(wanted[i].Cast(DType::kFloat), 2e-5)) << i;
}

TEST_P(NnKernelTest, SoftmaxSurvivesExtremes) {
  const Tensor x = Floats({1e30F, 0, -kInfinity, -1e30F, -1e30F, -2e30F, 1, kNaN, 2}, {3, 3});
  EXPECT_THAT(Evaluate(ops::Softmax(Scope(), x)), IsTensor(Floats({1, 0, 0, 0.5F, 0.5F, 0, kNaN, kNaN, kNaN}, {3, 3})));
}

TEST_P(NnKernelTest, BatchNormKeepsItsDigitsUnderALargeMean) {
  Tensor x(DType::kFloat, {10, 10, 10, 19});
  for (int64_t i = 0; i < x.size(); ++i) x.mutable_values<float>()[i] = i / 19 % 2 ? 1e5F + 1 : 1e5F - 1;
  const Scope s;
  const Tensor ones = RandomTensor(DType::kFloat, {19}, 1, 1, 1), none = Tensor::Zeros(DType::kFloat, {0});
  const ops::BatchNormResult norm = ops::FusedBatchNorm(s, x, ones, ones, none, none, {.epsilon = 0});
  const std::vector<Tensor> got = Session(s.graph()).Run({}, {norm.y, norm.batch_mean, norm.batch_variance});
  EXPECT_NEAR(got[0].values<float>().front(), 0, 1e-5);
  EXPECT_NEAR(got[0].values<float>().back(), 2, 1e-5);
  EXPECT_FLOAT_EQ(got[1].values<float>()[18], 1e5F);
  EXPECT_FLOAT_EQ(got[2].values<float>()[18], 1000.0F / 999);
}

TEST(PoolTest, LeavesPaddingOut) {
  const Tensor x = Floats({-1, -2, -3, -4, kNaN, -6}, {2, 1, 3, 1});
  const ops::PoolOptions options{.window = {1, 2}, .padding = Padding::kSame};
  EXPECT_THAT(Evaluate(ops::MaxPool(Scope(), x, options)), IsTensor(Floats({-1, -3, kNaN, -6}, {2, 1, 2, 1})));
  EXPECT_THAT(Evaluate(ops::AvgPool(Scope(), x, options)), IsTensor(Floats({-1.5F, -3, kNaN, -6}, {2, 1, 2, 1})));
}

TEST(PoolTest, GivesATieToTheFirst) {
  const Tensor x = Floats({1, 5, 5, 5}, {1, 2, 2, 1}), one = Floats({7}, {1, 1, 1, 1});
  EXPECT_THAT(
      Evaluate(Scope().Apply("MaxPoolGradV2", {x, one, one, {1, 2, 2, 1}, {1, 1, 1, 1}}, {{"padding", "VALID"}})),
      IsTensor(Floats({0, 7, 0, 0}, {1, 2, 2, 1})));
}

TEST(PoolTest, PoolsChannelsAndChannelsFirstAndIntegers) {
  const Tensor x = Tensor::Of<uint8_t>({1, 4, 3, 2, 9, 5, 6, 7}, {1, 2, 1, 4});
  const auto across = [&](const Dims& window) {
    return Evaluate(Scope().Apply("MaxPool", {x}, {{"ksize", window}, {"strides", window}, {"padding", "VALID"}}));
  };
  EXPECT_THAT(across({1, 1, 1, 2}), IsTensor(Tensor::Of<uint8_t>({4, 3, 9, 7}, {1, 2, 1, 2})));
  EXPECT_THAT(([&] { across({1, 1, 1, 3}); }), ThrowsError(Code::kUnimplemented, HasSubstr("divide")));
  EXPECT_THAT(([&] { across({2, 1, 1, 1}); }), ThrowsError(Code::kUnimplemented, HasSubstr("batch")));
  EXPECT_THAT(Evaluate(ops::MaxPool(Scope(), x, {.window = {1, 4}, .data_format = DataFormat::kNCHW})),
              IsTensor(Tensor::Of<uint8_t>({4, 9}, {1, 2, 1, 1})));
}

TEST(BatchNormTest, UsesAndBlendsTheGivenStatistics) {
  const Tensor x = Floats({1, 3, 10, 30}, {1, 2, 1, 2}), scale = Floats({2, 1}), offset = Floats({0, 5});
  const Scope s;
  const auto result = [&](bool training, int output) {
    return Evaluate(
        s.Add("FusedBatchNormV3", {x, scale, offset, Floats({1, 10}), Floats({4, 100})},
              {{"epsilon", 0.0}, {"is_training", training}, {"exponential_avg_factor", 0.5}, {"data_format", "NCHW"}})
            .output(output));
  };
  EXPECT_THAT(result(false, 0), IsTensor(Floats({0, 2, 5, 7}, x.shape())));
  EXPECT_THAT(result(true, 0), IsTensor(Floats({-2, 2, 4, 6}, x.shape())));
  EXPECT_THAT(result(true, 1), IsTensor(Floats({1.5F, 15})));
  EXPECT_THAT(result(true, 2), IsTensor(Floats({3, 150})));
  EXPECT_THAT(([&] { ops::FusedBatchNorm(s, x, Floats({1, 2, 3}), offset, offset, offset); }),
              ThrowsError(Code::kInvalidArgument, HasSubstr("2 channels")));
}

TEST(BatchNormTest, RunsTheOldOp) {
  const Attrs attrs = {{"variance_epsilon", 0.0}, {"scale_after_normalization", false}};
  const InputList inputs = {Floats({3, 5}, {1, 1, 2, 1}), Floats({1}), Floats({4}), Floats({10}), Floats({99})};
  EXPECT_THAT(Evaluate(Scope().Apply("BatchNormWithGlobalNormalization", inputs, attrs)),
              IsTensor(Floats({11, 12}, {1, 1, 2, 1})));
}

TEST(LrnTest, DividesByNearbyChannels) {
  EXPECT_THAT(Evaluate(ops::LRN(Scope(), Floats({3, 4, 0, 2}, {1, 1, 1, 4}), {.depth_radius = 1, .bias = 0})),
              IsTensor(Floats({0.6F, 0.8F, 0, 1}, {1, 1, 1, 4})));
}

TEST(BiasTest, FollowsTheFormat) {
  const Scope s;
  const Tensor x = Tensor::Of<int32_t>({1, 2, 3, 4}, {1, 2, 2}), bias = Tensor::Of<int32_t>({10, 20});
  EXPECT_THAT(Evaluate(ops::BiasAdd(s, x, bias)), IsTensor(Tensor::Of<int32_t>({11, 22, 13, 24}, x.shape())));
  EXPECT_THAT(Evaluate(ops::BiasAdd(s, x, bias, DataFormat::kNCHW)),
              IsTensor(Tensor::Of<int32_t>({11, 12, 23, 24}, x.shape())));
  EXPECT_THAT(Evaluate(s.Apply("BiasAddGrad", {x.Cast(DType::kFloat)}, {{"data_format", "NCHW"}})),
              IsTensor(Floats({3, 7})));
  EXPECT_THAT(Evaluate(s.Apply("BiasAddGrad", {Tensor::Zeros(DType::kFloat, {0, 2})})), IsTensor(Floats({0, 0})));
}

TEST(LossTest, TakesAClassForEachRow) {
  const Tensor logits = Floats({0, 0, 0, std::log(3.0F)}, {2, 2});
  const auto loss = [&](const Dims& labels) {
    return Evaluate(ops::SparseSoftmaxCrossEntropyWithLogits(Scope(), logits, labels));
  };
  EXPECT_THAT(loss({1, 0}), IsTensor(Floats({std::log(2.0F), std::log(4.0F)})));
  EXPECT_THAT(([&] { loss({0, 2}); }), ThrowsError(Code::kInvalidArgument, HasSubstr(BadIndex("label 1 is 2", 2, 2))));
}

TEST(TopKTest, PutsTheEarlierOfEqualsFirst) {
  const Scope s;
  const ops::TopKResult top = ops::TopK(s, Floats({-1, 5, -0.0F, 5, 0, -3, -2, -9, -4, -1}, {2, 5}), 3);
  EXPECT_THAT(Evaluate(top.values), IsTensor(Floats({5, 5, 0, -1, -2, -3}, {2, 3})));
  EXPECT_THAT(Evaluate(top.indices), IsTensor(Tensor::Of<int32_t>({1, 3, 2, 4, 1, 0}, {2, 3})));
  EXPECT_THAT(Evaluate(ops::TopK(s, {-7, 3, -2}, 2).values), IsTensor(Tensor::Of<int32_t>({3, -2})));
  EXPECT_THAT(([&] { ops::TopK(s, {1, 2}, 3); }), ThrowsError(Code::kInvalidArgument, HasSubstr("but is 3")));
}

TEST(TopKTest, CountsTiesAsInAndNonsenseAsOut) {
  const Tensor predictions = Floats({1, 1, 1, 2, 1, kNaN, 1, 2}, {4, 2});
  EXPECT_THAT(Evaluate(ops::InTopK(Scope(), predictions, {1, 0, 0, 9}, 1)),
              IsTensor(Tensor::Of<bool>({true, false, false, false})));
}

}  // namespace
}  // namespace sluice
