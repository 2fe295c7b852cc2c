// The passes that take out branches, copies and arithmetic that changes nothing.
#include <cmath>

#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ops::Outputs;
using ::testing::IsEmpty;

class RewriteTest : public FusionTest {
 protected:
  Output Either(Output predicate, Output x) {
    return ops::Cond(
        s_, predicate, [&](const Scope& s) -> Outputs { return {ops::Cumsum(s, x, 0)}; },
        [&](const Scope& s) -> Outputs { return {ops::BiasAdd(s, x, Weights({19}))}; })[0];
  }
  Output Branch(Output image, int64_t taps, int64_t channels) {
    const Output filter = Weights({taps, taps, image.shape().dim(3).value(), channels}, -0.1, 0.1);
    return ops::Relu(s_, ops::Conv2D(s_, image, filter, {.padding = ops::Padding::kSame}));
  }
};

TEST_F(RewriteTest, FusesAcrossABranchWhosePredicateIsKnownUnlessItIsFed) {
  const Output training = ops::PlaceholderWithDefault(s_, false, {}), y = ops::Relu(s_, Either(training, Product()));
  EXPECT_THAT(Kernels({y}), ElementsAre("_MatMulWithEpilogue"));
  feeds_.push_back({training, Tensor::Scalar(true)});
  EXPECT_THAT(Kernels({y}), ElementsAre("MatMul", "Cumsum", "Relu"));
}

TEST_F(RewriteTest, AKnownPredicateKeepsItsDeadnessAndItsEffects) {
  const Output x = Fed({3, 19});
  const Operation fork = s_.Add("Switch", {x, true});
  EXPECT_THAT([&] { Kernels({ops::Neg(s_, fork.output(0))}); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT([&] { Evaluate(ops::Neg(s_, fork.output(0)), feeds_); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("branch")));
  const Operation merge = s_.Add("Merge", {ops::Neg(s_, fork.output(0)), ops::Abs(s_, fork.output(1))});
  Kernels({merge.output(0), merge.output(1)});
  const Output checked = ops::Const(s_.After({ops::Assert(s_, ops::All(s_, x > 2), {"large"})}), false);
  EXPECT_THAT([&] { Evaluate(Either(checked, x), feeds_); }, ThrowsError(Code::kInvalidArgument, HasSubstr("large")));
  // Known inside a branch that isn't taken.
  Kernels(ops::Cond(
      s_, ops::Sum(s_, x) > 99, [&](const Scope& s) -> Outputs { return {Either(ops::Const(s, true), x)}; },
      [&](const Scope&) -> Outputs { return {x}; }));
}

TEST_F(RewriteTest, DropsWhatChangesNothing) {
  const Output x = Fed({2, 3, 4}), turned = ops::Transpose(s_, x * 1 / 1 - 0, {1, 2, 0});
  EXPECT_THAT(Kernels({ops::Sum(s_, ops::Reshape(s_, ops::Transpose(s_, turned, {2, 0, 1}), {2, -1, 4}), Dims{})}),
              IsEmpty());
  EXPECT_THAT(Kernels({ops::Transpose(s_, turned, {1, 2, 0})}), ElementsAre("Transpose"));
  const Output product = Product();
  EXPECT_THAT(Kernels({ops::Maximum(s_, product * 0.2, product)}), ElementsAre("_MatMulWithEpilogue"));
  EXPECT_THAT(Kernels({ops::Maximum(s_, x * 2, x)}), Not(Contains("LeakyRelu")));
}

TEST_F(RewriteTest, KeepsWhatBroadcastsCopiesOrMindsZerosAndNan) {
  EXPECT_THAT(Kernels({Fed({3}) * Tensor::Of<float>({1}, {1, 1})}), ElementsAre("Mul"));
  const Variable v = ops::Variable(s_, Weights({8}), {.resource = false});
  const Output copy = ops::Identity(s_, v) * 1;
  Kernels({ops::Neg(s_.After({ops::AssignAdd(s_.After({copy}), v, Weights({8}))}), copy)});
  const Output x = ops::Placeholder(s_, DType::kFloat, {2});
  feeds_.push_back({x, Tensor::Of<float>({-0.0F, INFINITY})});
  Kernels({1 / (x + 0), 1 / (x - -0.0), x * 0, ops::Maximum(s_, x * 0, x)});
}

TEST_F(RewriteTest, TransposesAnNchwNetOnlyAtItsEnds) {
  constexpr auto kFormat = ops::DataFormat::kNCHW;
  const Output x = Fed({2, 5, 9, 11}), filter = Fed({3, 2, 5, 6}), bias = Weights({6});
  Output y = ops::BiasAdd(
      s_, ops::Conv2D(s_, x, filter, {.strides = {1, 2}, .explicit_padding = {{0, 1, 2, 3}}, .data_format = kFormat}),
      bias, kFormat);
  const ops::BatchNormResult norm = ops::FusedBatchNorm(s_, y, bias, bias, Tensor::Zeros(DType::kFloat, {0}),
                                                        Tensor::Zeros(DType::kFloat, {0}), {.data_format = kFormat});
  const Output trained = ops::MaxPool(s_, ops::Relu(s_, norm.y) + y, {.window = {2, 3}, .data_format = kFormat});
  y = ops::Concat(s_, {trained * Weights({6, 1, 1}), ops::Tanh(s_, trained)}, 1);
  y = ops::Pad(s_, y, Tensor::Of<int32_t>({0, 0, 0, 1, 2, 0, 0, 3}, {4, 2}));
  Kernels({y, norm.batch_mean});
  EXPECT_EQ(calls_["Transpose"], 2);
  Kernels({ops::Mean(s_, y, {2, 3})});
  EXPECT_EQ(calls_["Transpose"], 1);
  Kernels(Gradients(s_, {ops::Square(s_, trained) * 0.1}, {x, filter, bias}));
  // A row of weights runs along the width, and would meet the channels.
  Kernels({trained * Weights({trained.shape().dim(3).value()}), ops::Concat(s_, {trained, trained}, -1)});
}

TEST_F(RewriteTest, FoldsSpaceToBatchIntoDilation) {
  const Output x = Fed({2, 10, 11, 5});
  const auto dilated = [&](std::initializer_list<int32_t> crops, Output* between = nullptr) {
    const Output spread = ops::SpaceToBatchND(s_, x, {2, 3}, Tensor::Of<int32_t>({2, 2, 3, 4}, {2, 2}));
    const Output conv = ops::Conv2D(s_, spread, Weights({3, 3, 5, 7}));
    if (between) *between = conv;
    return ops::Relu(s_, ops::BatchToSpaceND(s_, conv, {2, 3}, Tensor::Of<int32_t>(crops, {2, 2})));
  };
  EXPECT_THAT(Kernels({dilated({0, 0, 0, 1}), dilated({1, 2, 0, 4})}),
              ElementsAre("_Conv2DWithEpilogue", "_Conv2DWithEpilogue"));
  EXPECT_THAT(Kernels({dilated({3, 0, 0, 0})}), Contains("BatchToSpaceND"));
  Output conv;
  const Output y = dilated({0, 0, 0, 1}, &conv);
  EXPECT_THAT(Kernels({y, conv}), Contains("BatchToSpaceND"));
}

TEST_F(RewriteTest, WritesConvolutionsStraightIntoAConcat) {
  const Output x = Fed({2, 13, 12, 20}, {-1, 13, 12, 20}), last = Branch(x, 3, 33);
  const Output joined = ops::Concat(s_, {last, x, Branch(x, 1, 7), Branch(x, 3, 3), Branch(x, 5, 18)}, 3);
  Kernels({joined});
  EXPECT_EQ(calls_["_Conv2DIntoChannels"], 4);
  Kernels({joined, last});
  EXPECT_EQ(calls_["ConcatV2"], 1);
  EXPECT_THAT(Kernels({ops::Concat(s_, {Branch(x, 1, 4), Branch(x, 1, 4)}, 2)}), Contains("ConcatV2"));
  const Output misfit = ops::Concat(s_, {Branch(x, 1, 30), Fed({1, 13, 12, 2}, {-1, 13, 12, 2})}, 3);
  EXPECT_THAT([&] { Evaluate(misfit, feeds_); }, ThrowsError(Code::kInvalidArgument, HasSubstr("[1,13,12,2]")));
}

TEST_F(RewriteTest, RunsAttentionAsOneKernel) {
  const auto heads = [&](const Shape& shape) { return ops::Transpose(s_, Fed(shape), {0, 2, 1, 3}); };
  for (const auto [rows, keys] : {std::array<int64_t, 2>{101, 37}, {1, 1}, {30, 700}, {0, 3}}) {
    const Output scores = ops::BatchMatMul(s_, heads({2, rows, 3, 26}), heads({2, keys, 3, 26}), {.adj_y = true});
    const Output v = heads({1, keys, 3, 70});
    const auto mixed = [&](Output logits) { return ops::BatchMatMul(s_, ops::Softmax(s_, logits), v); };
    EXPECT_THAT(Kernels({ops::Transpose(s_, mixed(scores * 0.3 + Fed({2, 1, 1, keys})), {0, 2, 1, 3})}),
                ElementsAre("_Attention"));
    EXPECT_THAT(Kernels({ops::Transpose(s_, mixed(Fed({rows, 1}) + scores / -3), {2, 0, 1, 3})}),
                ElementsAre("_Attention"));
    EXPECT_THAT(Kernels({ops::Transpose(s_, mixed(scores), {0, 1, 3, 2})}), ElementsAre("_Attention", "Transpose"));
    EXPECT_THAT(Kernels({mixed(scores), scores}), Contains("Softmax"));
  }
}

TEST_F(RewriteTest, AttentionKeepsInfiniteMasksAndBroadcasting) {
  const auto attend = [&](const Shape& q, const Shape& k, Output mask, const Shape& v) {
    const Output weights = ops::Softmax(s_, ops::BatchMatMul(s_, Fed(q), Fed(k), {.adj_x = true}) + mask);
    EXPECT_THAT(Kernels({ops::BatchMatMul(s_, weights, Fed(v), {.adj_y = true})}), ElementsAre("_Attention"));
  };
  const float low = -INFINITY;
  attend({2, 5, 4}, {2, 5, 2}, ops::Const(s_, Tensor::Of<float>({0, low, low, low, NAN, 0, -low, 0}, {4, 2})),
         {2, 3, 2});
  attend({1, 5, 1}, {1, 5, 1}, Fed({3, 7, 19}), {3, 1, 19});
  attend({2, 0, 4}, {2, 0, 6}, Fed({6}), {2, 3, 6});
}

TEST_F(RewriteTest, NothingIsJoinedAcrossDevicesOrPastAControlEdge) {
  const Scope other = s_.WithDevice("/cpu:1");
  const Output x = Fed({1, 6, 6, 4}), scores = ops::BatchMatMul(s_, x, x, {.adj_y = true});
  EXPECT_THAT(Kernels({ops::BatchMatMul(other, ops::Softmax(other, scores), x)}), Contains("Softmax"));
  EXPECT_THAT(Kernels({ops::Concat(other, {Branch(x, 1, 5), Branch(x, 3, 5)}, 3)}), Contains("ConcatV2"));

  const Scope checked = s_.After({ops::Assert(s_, ops::All(s_, x > 2), {"large"})});
  const Output tall = ops::Concat(checked, {Fed({300, 4}), Fed({300, 4})}, 1);
  for (const Output y :
       {ops::BatchMatMul(s_, ops::Softmax(checked, scores), x), ops::Mul(s_, x, ops::Const(checked, 1.0)),
        ops::Concat(checked, {Branch(x, 1, 5), Branch(x, 3, 5)}, 3), ops::MatMul(s_, tall, Weights({8, 2})),
        ops::Transpose(s_, ops::Transpose(checked, x, {0, 3, 1, 2}), {0, 2, 3, 1})}) {
    EXPECT_THAT([&] { Evaluate(y, feeds_); }, ThrowsError(Code::kInvalidArgument, HasSubstr("large")));
  }
}

TEST_F(RewriteTest, AShapeIsFollowedThroughAnArrayOnlyIfAllItsElementsHaveIt) {
  const ops::TensorArray array = ops::TensorArray(s_, DType::kFloat, 2).Write(s_, 0, Fed({2, 3}));
  EXPECT_THAT(Kernels({ops::Shape(s_, array.Read(s_, 0))}), Not(Contains("Shape")));
  EXPECT_THAT(Kernels({ops::Shape(s_, array.Write(s_, 1, Fed({4, 3})).Read(s_, 1))}), Contains("Shape"));
}

TEST_F(RewriteTest, MultipliesTallPiecesWithoutJoiningThem) {
  const auto joined = [&](int64_t rows) {
    return ops::Concat(s_, {ops::Concat(s_, {Fed({rows, 9}), Fed({rows, 12})}, 1), Fed({rows, 10})}, -1);
  };
  const Output tall = joined(300), w = Weights({31, 9});
  EXPECT_THAT(Kernels({ops::Relu(s_, ops::MatMul(s_, tall, w))}),
              ElementsAre("MatMul", "_MatMulWithEpilogue", "_MatMulWithEpilogue"));
  EXPECT_THAT(Kernels({ops::MatMul(s_, tall, w), tall}), Not(Contains("_MatMulWithEpilogue")));
  EXPECT_THAT(Kernels({ops::MatMul(s_, tall, Weights({31, 40}))}), Contains("ConcatV2"));
  EXPECT_THAT(Kernels({ops::MatMul(s_, joined(3), w)}), Contains("ConcatV2"));
}

}  // namespace
}  // namespace sluice
