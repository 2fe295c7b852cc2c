// Whoever asks for weights that are held only in their packed form gets them back bit for bit.
#include <thread>

#include "sluice/ops.h"
#include "tests/support/sanitized.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

constexpr int64_t kDepth = 300, kWidth = 203;

bool SameBits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

class StoredWeightsTest : public ::testing::TestWithParam<bool> {
 protected:
  StoredWeightsTest() { session_.InitializeVariables(); }

  // Checks `y` against a session that runs the graph as written.
  void ExpectRight(Output y, const RunOptions& options = {}) {
    Session plain(s_.graph(), {.optimize = false});
    plain.SetVariable(w_, values_);
    EXPECT_THAT(session_.Run({{x_, input_}}, {y}, {}, options)[0], IsTensor(plain.Run({{x_, input_}}, {y})[0], 1e-4));
  }

  Scope s_;
  Tensor values_ = RandomTensor(DType::kFloat, {kDepth, kWidth}), input_ = RandomTensor(DType::kFloat, {5, kDepth}, 2);
  Variable w_ = ops::Variable(s_, ops::Mul(s_, values_, 1.0F), {.resource = GetParam()});
  Output x_ = ops::Placeholder(s_, DType::kFloat, {5, kDepth});
  Output product_ = ops::MatMul(s_, x_, w_);
  Session session_{s_.graph(), {.gpu = {.use = GpuOptions::Use::kNever}}};
};

INSTANTIATE_TEST_SUITE_P(ResourceOrNot, StoredWeightsTest, ::testing::Bool());

TEST_P(StoredWeightsTest, ThePlainValueComesBackForAnyOtherReader) {
  ExpectRight(product_);
  ExpectRight(ops::MatMul(s_, product_, w_, {.transpose_b = true}));
  ExpectRight(ops::Conv2D(s_, ops::Reshape(s_, x_, {1, 1, 5, -1}), ops::Reshape(s_, w_, Dims{1, 1, kDepth, kWidth})));
  ExpectRight(ops::MatMul(s_, ops::Reshape(s_, ops::Tile(s_, x_, Dims{1, kWidth}), {5, -1}) * 0.1,
                          ops::Reshape(s_, w_, {-1, 1})));
  ExpectRight(product_);
  EXPECT_TRUE(SameBits(session_.GetVariable(w_), values_));
}

TEST_P(StoredWeightsTest, AWriteStartsFromThePlainValueAndIsSeen) {
  ExpectRight(product_);
  session_.Run({}, {}, {ops::AssignAdd(s_, w_, values_)});
  for (float& value : values_.mutable_values<float>()) value += value;
  ExpectRight(product_);
  EXPECT_TRUE(SameBits(session_.GetVariable(w_), values_));
}

TEST_P(StoredWeightsTest, AKernelThatReadsThePlainValueFindsItWhateverOtherThreadsDo) {
  if (kSanitized && !GetParam()) GTEST_SKIP() << "A reference variable changes under its readers, by design.";
  const Tensor ones = Tensor::Adopt(std::vector<float>(kDepth * kWidth, 1), {kDepth, kWidth});
  const Output row = ops::Placeholder(s_, DType::kFloat, {1, kDepth * kWidth});
  const Output total = ops::MatMul(s_, row, ops::Reshape(s_, w_, {-1, 1}));
  session_.SetVariable(w_, ones);
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) session_.SetVariable(w_, ones);
  });
  const std::jthread packer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) session_.Run({{x_, input_}}, {product_});
  });
  for (int run = 0; run < 3000; ++run) {
    ASSERT_EQ(session_.Run({{row, ones.Reshaped({1, kDepth * kWidth})}}, {total})[0].values<float>()[0],
              kDepth * kWidth);
  }
}

TEST_P(StoredWeightsTest, CheckingNumbersSeesTheRealWeights) {
  values_ = values_.Clone();
  values_.mutable_values<float>()[kDepth * kWidth / 2] = INFINITY;
  session_.SetVariable(w_, values_);
  session_.Run({{x_, input_}}, {product_});
  const auto check = [&] { session_.Run({{x_, input_}}, {product_}, {}, {.check_numerics = true}); };
  // The product is not to blame. Reading a reference is no node's work.
  if (GetParam()) {
    EXPECT_THAT(check, ThrowsError(Code::kInvalidArgument, HasSubstr("ReadVariableOp")));
  } else {
    EXPECT_NO_THROW(check());
  }
}

TEST_P(StoredWeightsTest, ASmallWeightIsReadAgainOnceItIsWritten) {
  const Variable bias = ops::Variable(s_, Tensor::Zeros(DType::kFloat, {kWidth}), {.resource = GetParam()});
  const Output y = ops::BiasAdd(s_, ops::MatMul(s_, x_ * 0, w_), ops::Mul(s_, bias, 2));
  EXPECT_THAT([&] { session_.Run({{x_, input_}}, {y}); }, ThrowsError(Code::kFailedPrecondition));
  for (const float value : {1.0F, 1.0F, 3.0F}) {
    session_.SetVariable(bias, Tensor::Adopt(std::vector<float>(kWidth, value), {kWidth}));
    for (int run = 0; run < 2; ++run)
      EXPECT_THAT(session_.Run({{x_, input_}}, {y})[0].values<float>(), ::testing::Each(2 * value));
  }
}

}  // namespace
}  // namespace sluice
