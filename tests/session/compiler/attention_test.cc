// Attention's masks as libraries spell them, and its gradient.
#include "sluice/nn.h"
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ops::Outputs;

class AttentionTest : public FusionTest {
 protected:
  using Steps = std::function<Output(Output scores)>;

  Output Flags(const Shape& shape) { return Fed(shape) > -0.3F; }
  Output Open(const Shape& shape) { return Fed(shape, PartialShape(shape).WithDim(0, -1)); }

  // The kernels of the result and of the gradients of Q, K and V.
  std::vector<std::string> Trained(const Outputs& qkv, const Steps& steps) {
    const Output y = ops::BatchMatMul(s_, steps(ops::BatchMatMul(s_, qkv[0], qkv[1], {.adj_y = true})), qkv[2]);
    return Differentiated(y, qkv);
  }
  std::vector<std::string> Differentiated(Output y, const Outputs& sources) {
    Outputs fetches = Gradients(s_, {y}, sources, {.grad_ys = {ops::Cos(s_, y)}});
    fetches.push_back(y);
    return Kernels(fetches);
  }

  static auto HoldsNoScores() {
    return AllOf(Contains("_Attention"), Contains("_AttentionGrad"), Not(Contains("Softmax")));
  }
};

TEST_F(AttentionTest, EveryKindOfMaskIsFusedForwardsAndBackwards) {
  const Output causal = ops::Cast(s_, Flags({1, 1, 53, 37}), DType::kFloat), visible = Flags({2, 1, 53, 37});
  const Steps spellings[] = {
      [&](Output x) { return ops::Softmax(s_, x); },
      [&](Output x) { return ops::Softmax(s_, x / 3 + Fed({2, 1, 1, 37}) + 1e-9F); },
      [&](Output x) { return ops::Softmax(s_, x * causal - 1e4F * (1 - causal) + Fed({37})); },
      [&](Output x) { return ops::Select(s_, visible, ops::Softmax(s_, ops::Select(s_, visible, x, -1e9F)), 0.0F); },
      [&](Output x) { return ops::Softmax(s_, 0.5F * x) * Fed({3, 1, 1}) * 1.25F; },
  };
  for (const Steps& steps : spellings) {
    EXPECT_THAT(Trained({Fed({2, 3, 53, 8}), Fed({2, 3, 37, 8}), Fed({2, 3, 37, 5})}, steps), HoldsNoScores())
        << &steps - spellings;
  }
}

TEST_F(AttentionTest, TheScoresMayBeMadeTransposed) {
  const Outputs qkv = {Open({2, 9, 4}), Fed({2, 7, 4}), Fed({2, 7, 3})};
  const Output scores =
      ops::Transpose(s_, ops::BatchMatMul(s_, qkv[1], ops::Transpose(s_, qkv[0], {0, 2, 1})), {0, 2, 1});
  EXPECT_THAT(Kernels({ops::BatchMatMul(s_, ops::Softmax(s_, scores), qkv[2])}), ElementsAre("_Attention"));
}

TEST_F(AttentionTest, OperandsAndMasksMayTurnOutToBroadcast) {
  for (const auto [q, k, v, mask] : {std::array{2, 2, 2, 2}, {2, 1, 1, 2}, {1, 1, 1, 2}, {1, 1, 2, 1}, {0, 0, 0, 1}}) {
    const auto steps = [&, mask = mask](Output x) { return ops::Softmax(s_, x + Open({mask, 1, 7})); };
    Trained({Open({q, 5, 4}), Open({k, 7, 4}), Open({v, 7, 3})}, steps);
  }
}

TEST_F(AttentionTest, AHiddenRowOfNanGivesZeros) {
  const Output visible = Flags({19, 1});
  const Output scores = ops::Select(s_, visible, ops::BatchMatMul(s_, Fed({2, 19, 4}), Fed({2, 4, 6})), -INFINITY);
  const Output y = ops::BatchMatMul(s_, ops::Select(s_, visible, ops::Softmax(s_, scores), 0.0F), Fed({2, 6, 3}));
  EXPECT_THAT(Kernels({y}), Contains("_Attention"));
}

TEST_F(AttentionTest, ABiasThatLearnsKeepsItsScores) {
  const Output bias = Fed({5, 7}), q = Fed({2, 5, 4});
  const Output y =
      ops::BatchMatMul(s_, ops::Softmax(s_, ops::BatchMatMul(s_, q, Fed({2, 4, 7})) + bias), Fed({2, 7, 3}));
  EXPECT_THAT(Differentiated(y, {q, bias}), Not(Contains("_AttentionGrad")));
}

TEST_F(AttentionTest, TheLayerIsFusedInTrainingWithOpenSizes) {
  s_.graph()->set_seed(1);
  nn::Attention attention(s_, 2, 4);
  const Output x = Fed({2, 5, 6}, {-1, -1, 6});
  EXPECT_THAT(Differentiated(attention(x, x, {.causal = true}), {x}), HoldsNoScores());
  const Output mask = Fed({2, 5, 5}, {-1, -1, -1}) > 0;
  EXPECT_THAT(Differentiated(attention(x, x, {.mask = mask}), {x}), HoldsNoScores());
}

}  // namespace
}  // namespace sluice
