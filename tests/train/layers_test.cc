#include <cmath>

#include "sluice/gradient_check.h"
#include "sluice/nn.h"
#include "sluice/op_traits.h"
#include "sluice/ops.h"
#include "sluice/train.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

class Layers : public ::testing::Test {
 protected:
  Layers() { s.graph()->set_seed(1); }

  // Runs `layer` on a batch whose size the graph doesn't know, and checks its shape and its gradient.
  void Check(const Shape& in, const Shape& out, const std::function<Output(Output)>& layer) {
    const Output x = ops::Placeholder(s, DType::kDouble, PartialShape(in).WithDim(0, {})), y = layer(x);
    const std::vector<Feed> at = {{x, RandomTensor(DType::kDouble, in)}};
    EXPECT_EQ(y.shape(), PartialShape(out).WithDim(0, {}));
    EXPECT_EQ(Evaluate(y, at).shape(), out);
    EXPECT_LT(GradientError(s, {y}, at), 1e-6);
  }
  Output Random(const Shape& shape, uint32_t seed = 1) const {
    return ops::Const(s, RandomTensor(DType::kFloat, shape, seed));
  }

  Scope s;
};

TEST_F(Layers, HaveTheRightShapesAndGradients) {
  Check({2, 3, 4}, {2, 3, 5}, [&](Output x) { return nn::Dense(s, 5, {.activation = ops::Tanh})(x); });
  Check({1, 5, 4, 2}, {1, 3, 2, 3}, [&](Output x) { return nn::Conv2D(s, 3, {3, 2}, {.strides = {2, 2}})(x); });
  Check({1, 2, 3, 2}, {1, 4, 6, 1},
        [&](Output x) { return nn::Conv2DTranspose(s, 1, {3, 3}, {.strides = {2, 2}})(x); });
  Check({1, 2, 2, 1}, {1, 5, 5, 2}, [&](Output x) {
    return nn::Conv2DTranspose(s, 2, {3, 3}, {.strides = {2, 2}, .padding = ops::Padding::kValid})(x);
  });
  Check({1, 2, 2, 2}, {1, 4, 6, 2}, [&](Output x) { return nn::UpSample(s, x, {2, 3}); });
  Check({2, 2, 2, 3}, {2, 3}, [&](Output x) { return nn::GlobalAveragePool(s, x); });
  Check({2, 2, 3}, {2, 6}, [&](Output x) { return nn::Flatten(s, x); });
  Check({2, 4}, {2, 4}, [&](Output x) { return nn::LayerNorm(s)(x); });
  Check({2, 3, 2}, {2, 3, 3}, [&](Output x) { return nn::GRU(s, 3)(x, {.lengths = ops::Const(s, {3, 1})}).outputs; });
  Check({2, 3, 2}, {2, 2}, [&](Output x) { return nn::LSTM(s, 2)(x).state[0]; });
  Check({2, 3, 4}, {2, 3, 4}, [&](Output x) { return nn::Attention(s, 2, 3)(x, x, {.causal = true}); });
}

TEST_F(Layers, ASecondCallSharesTheWeightsOrSaysWhyItCannot) {
  nn::Dense dense(s.WithName("shared"), 2);
  const Output x = Random({1, 3});
  const Output in_a_branch = ops::Cond(
      s, true, [&](const Scope&) { return ops::Outputs{dense(x)}; },
      [&](const Scope& s) { return ops::Outputs{ops::Zeros(s, {1, 2})}; })[0];
  EXPECT_THAT(Evaluate(in_a_branch), IsTensor(Evaluate(dense(x))));
  EXPECT_EQ(s.graph()->variables().size(), 2);
  EXPECT_THAT([&] { dense(Random({1, 4})); }, ThrowsError(Code::kInvalidArgument, HasSubstr("'shared/kernel'")));
}

TEST_F(Layers, ARecurrentLayerEqualsItsStepsAndStopsAtEachLength) {
  nn::LSTM lstm(s, 3);
  const Output x = Random({1, 4, 2});
  const nn::SequenceResult looped = lstm(x, {.lengths = ops::Const(s, Dims{2})});
  const ops::Outputs steps = ops::Unpack(s, x, 4, 1), outputs = ops::Unpack(s, looped.outputs, 4, 1);
  const ops::Outputs state = lstm.Step(steps[1], lstm.Step(steps[0], ops::Outputs(2, ops::Zeros(s, {1, 3}))));
  EXPECT_THAT(Evaluate(looped.state[0]), IsTensor(Evaluate(state[0])));
  EXPECT_THAT(Evaluate(outputs[1]), IsTensor(Evaluate(state[1])));
  EXPECT_THAT(Evaluate(outputs[2]), IsTensor(Tensor::Zeros(DType::kFloat, {1, 3})));
}

TEST_F(Layers, AttentionSeesNothingThatIsMasked) {
  nn::Attention attention(s, 2, 2);
  const Output early = Random({1, 2, 3}), all = ops::Concat(s, {early, Random({1, 1, 3}, 2)}, 1);
  const Tensor alone = Evaluate(attention(early, early, {.causal = true}));
  EXPECT_THAT(Evaluate(ops::Slice(s, attention(all, all, {.causal = true}), {0, 0, 0}, {1, 2, 3})), IsTensor(alone));
  const Output mask = ops::Const(s, Tensor::Of({true, true, false}, {1, 1, 3}));
  EXPECT_THAT(Evaluate(attention(early, all, {.mask = mask})), IsTensor(Evaluate(attention(early, early))));
}

TEST_F(Layers, MinimizeRunsOnlyTheBatchNormUpdatesOfItsOwnLoss) {
  nn::BatchNorm norm(s, {.momentum = 0.5, .epsilon = 1e-4});
  const Output training = ops::Placeholder(s, DType::kBool, {}), x = ops::Const(s, Tensor::Of({1.F, 3.F}, {2, 1}));
  const Output y = norm(x, training);
  norm(x * 100, true);
  const Operation step = train::GradientDescent(0.0).Minimize(s, ops::Sum(s, y));
  Session session(s.graph());
  session.InitializeVariables();
  const auto run = [&](bool mode) { return session.Run({{training, Tensor::Scalar(mode)}}, {y}, {step})[0]; };
  EXPECT_THAT(run(true), IsTensor(Tensor::Of({-1.F, 1.F}, {2, 1}), 1e-3));
  for (int i = 0; i < 2; ++i) EXPECT_THAT(run(false), IsTensor(Tensor::Of({0.F, 2 / std::sqrt(1.5F)}, {2, 1}), 1e-3));
}

TEST_F(Layers, DropoutKeepsTheMeanAndActsOnlyInTraining) {
  const Output training = ops::Placeholder(s, DType::kBool, {}), ones = ops::Ones(s, Dims{10000});
  const Output y = nn::Dropout(s, ones, 0.2, training);
  const Tensor dropped = Evaluate(y, {{training, Tensor::Scalar(true)}});
  EXPECT_NEAR(std::ranges::count(dropped.values<float>(), 1.25F), 8000, 200);
  EXPECT_THAT(Evaluate(y, {{training, Tensor::Scalar(false)}}), IsTensor(Evaluate(ones)));
  EXPECT_EQ(nn::Dropout(s, ones, 0.2, false), ones);
}

TEST_F(Layers, InitializersHaveTheirVariance) {
  const auto variance = [&](const nn::Initializer& make) {
    return Evaluate(ops::Mean(s, ops::Square(s, make(s, {2, 5, 100, 300}, DType::kFloat)))).scalar<float>();
  };
  EXPECT_NEAR(variance(nn::GlorotUniform()) * 2000, 1, 0.02);
  EXPECT_NEAR(variance(nn::GlorotNormal()) * 2000, 1, 0.02);
  EXPECT_NEAR(variance(nn::HeUniform()) * 1000, 2, 0.04);
  EXPECT_NEAR(variance(nn::HeNormal()) * 1000, 2, 0.04);
}

TEST_F(Layers, LossesGiveTheirFormulas) {
  const Tensor logits = Tensor::Of({0.F, std::log(3.F), 0.F, 0.F}, {1, 2, 2});
  const Tensor wanted = Tensor::Of({std::log(4.F / 3), std::log(2.F)}, {1, 2});
  EXPECT_THAT(Evaluate(nn::SparseCrossEntropy(s, logits, Tensor::Of({1, 0}, {1, 2}))), IsTensor(wanted));
  EXPECT_THAT(Evaluate(nn::CrossEntropy(s, logits, Tensor::Of({0.F, 1.F, 1.F, 0.F}, {1, 2, 2}))), IsTensor(wanted));
  EXPECT_THAT(Evaluate(nn::SigmoidCrossEntropy(s, {0.0, 200.0, -200.0}, 1)),
              IsTensor(Tensor::Of({std::log(2.F), 0.F, 200.F})));
  EXPECT_THAT(Evaluate(nn::HuberLoss(s, {0.5, -3.0}, 0)), IsTensor(Tensor::Of({0.125F, 2.5F})));
}

TEST_F(Layers, LossesRefuseLabelsThatWouldBroadcast) {
  using Loss = std::function<Output(const Scope&, const Input&, const Input&)>;
  const Loss huber = [](const Scope& s, const Input& x, const Input& y) { return nn::HuberLoss(s, x, y); };
  const auto refusal = ThrowsError(Code::kInvalidArgument, HasSubstr("one shape"));
  const Output x = ops::Placeholder(s, DType::kFloat, PartialShape::Unknown());
  const Output y = ops::Placeholder(s, DType::kFloat, PartialShape::Unknown());
  for (const Loss& loss :
       std::vector<Loss>{nn::CrossEntropy, nn::SigmoidCrossEntropy, nn::SquaredError, nn::AbsoluteError, huber}) {
    const Output unshaped = loss(s, x, y);
    const auto run = [&](const Shape& predicted, const Shape& labels) {
      return Evaluate(unshaped,
                      {{x, RandomTensor(DType::kFloat, predicted)}, {y, RandomTensor(DType::kFloat, labels, 2)}});
    };
    for (const std::pair<Shape, Shape>& shapes :
         std::vector<std::pair<Shape, Shape>>{{{3, 1}, {3}}, {{3}, {3, 1}}, {{3, 3}, {3}}, {{3, 2}, {3, 1}}}) {
      EXPECT_THAT([&] { loss(s, Random(shapes.first), Random(shapes.second)); }, refusal);
      EXPECT_THAT([&] { run(shapes.first, shapes.second); }, refusal);
    }
    EXPECT_THAT(run({3, 2}, {3, 2}), IsTensor(Evaluate(loss(s, Random({3, 2}), Random({3, 2}, 2)))));
  }
  EXPECT_THAT([&] { nn::SparseCrossEntropy(s, Random({2, 3, 4}), Tensor::Zeros(DType::kInt32, {3, 2})); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("[2,3]")));
}

TEST_F(Layers, ACallFollowsItsScopeAndLeavesTheWeightsWhereTheyAre) {
  const Output images = Random({2, 4, 4, 2}), sequences = Random({2, 3, 2}), ids = ops::Const(s, {1, 0});
  const Output allowed = ops::Placeholder(s, DType::kBool, {});
  const Scope tower = s.WithDevice("/device:CPU:1").After({ops::Assert(s, allowed, {"not yet"})});
  const auto check = [&](const std::function<Output(const Scope&)>& call) {
    const int first = s.graph()->num_operations();
    const Output y = call(tower);
    for (const Operation op : s.graph()->operations()) {
      if (op.id() < first || !op.Is(Trait::kElementwise) || op.name().find("Initializer") != std::string::npos)
        continue;
      EXPECT_EQ(op.device(), "/device:CPU:1") << op.name();
    }
    EXPECT_EQ(y.op().device(), "/device:CPU:1") << y.name();
    const auto run = [&](Output result, bool allow) {
      return Evaluate(result, {{allowed, Tensor::Scalar(allow)}}, {.cpu_devices = 2});
    };
    EXPECT_THAT([&] { run(y, false); }, ThrowsError(Code::kInvalidArgument, HasSubstr("not yet")));
    EXPECT_THAT(run(y, true), IsTensor(run(call(s), false)));
  };
  nn::Dense dense(s, 2, {.activation = ops::Tanh});
  nn::Conv2D conv(s, 2, {3, 3});
  nn::Conv2DTranspose up(s, 2, {3, 3}, {.strides = {2, 2}});
  nn::BatchNorm batch_norm(s);
  nn::LayerNorm layer_norm(s);
  nn::Embedding embedding(s, 2, 3);
  nn::GRU gru(s, 2);
  nn::LSTM lstm(s, 2);
  nn::Attention attention(s, 2, 2);
  check([&](const Scope& s) { return dense(s, sequences); });
  check([&](const Scope& s) { return conv(s, images); });
  check([&](const Scope& s) { return up(s, images); });
  check([&](const Scope& s) { return batch_norm(s, images, true); });
  check([&](const Scope& s) { return layer_norm(s, images); });
  check([&](const Scope& s) { return embedding(s, ids); });
  check([&](const Scope& s) { return gru(s, sequences).outputs; });
  check([&](const Scope& s) { return lstm(s, sequences).outputs; });
  check([&](const Scope& s) { return attention(s, sequences, sequences, {.causal = true}); });
  check([&](const Scope& s) { return nn::HuberLoss(s, nn::SigmoidCrossEntropy(s, images, 1), images); });
  for (const Variable& weight : s.graph()->variables()) EXPECT_EQ(weight.handle.op().device(), "") << weight.name();
  EXPECT_EQ(dense(sequences).op().device(), "");
}

TEST_F(Layers, AGradientPenaltyDifferentiatesThroughConvolutions) {
  nn::Conv2D first(s, 2, {3, 3}, {.activation = ops::Tanh, .strides = {2, 2}}), second(s, 1, {2, 2});
  const Output x = ops::Const(s, RandomTensor(DType::kDouble, {2, 4, 4, 1}));
  const Output slope = Gradients(s, {second(first(x))}, {x})[0];
  const Output penalty = ops::Mean(s, ops::Square(s, ops::Sqrt(s, ops::Sum(s, slope * slope, {1, 2, 3})) - 1));
  EXPECT_LT(GradientError(s, {penalty}, {{first.variables()[0].handle, RandomTensor(DType::kDouble, {3, 3, 1, 2})}}),
            1e-6);
}

}  // namespace
}  // namespace sluice
