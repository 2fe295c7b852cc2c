// Each fusion gives the answers of the graph as written, and holds off where it wouldn't.
#include <limits>

#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

TEST_F(FusionTest, MovesBiasResidualAndActivationIntoAProduct) {
  const Output biased = ops::BiasAdd(s_, Product(), Weights({19}));
  EXPECT_THAT(Kernels({ops::Relu(s_, (biased * 0.5 - Weights({1, 19})) + Fed({3, 19}))}),
              ElementsAre("_MatMulWithEpilogue"));
  EXPECT_THAT(Kernels({ops::LeakyRelu(s_, Product())}), ElementsAre("_MatMulWithEpilogue"));
}

TEST_F(FusionTest, MovesBatchNormIntoEveryKindOfConvolution) {
  const ops::ConvOptions same{.padding = ops::Padding::kSame};
  for (const Shape& filter : {Shape{1, 1, 40, 19}, Shape{3, 3, 40, 40}, Shape{3, 3, 40, 3}, Shape{4, 4, 40, 5}}) {
    const Output y = Norm(ops::Conv2D(s_, Fed({2, 15, 14, 40}), Weights(filter, -0.1, 0.1), same));
    EXPECT_THAT(Kernels({ops::Relu6(s_, y + Fed(y.shape().ToShape()))}), ElementsAre("_Conv2DWithEpilogue"));
  }
  const Output y = Norm(ops::DepthwiseConv2dNative(s_, Fed({1, 4, 9, 10}), Weights({3, 3, 10, 2}), same));
  EXPECT_THAT(Kernels({ops::Relu(s_, y + Fed({1, 4, 9, 20}))}), ElementsAre("_DepthwiseConv2dNativeWithEpilogue"));
}

TEST_F(FusionTest, ChainsADepthwiseConvolutionOfLargeImages) {
  const auto pointwise = [&](Output x, int64_t channels) {
    return Norm(ops::Conv2D(s_, x, Weights({1, 1, x.shape().dim(3).value(), channels}, -0.2, 0.2)));
  };
  const auto depthwise = [&](Output x, const ops::ConvOptions& options) {
    return ops::Relu6(s_, ops::DepthwiseConv2dNative(s_, x, Weights({3, 3, x.shape().dim(3).value(), 1}), options));
  };
  const ops::ConvOptions same{.padding = ops::Padding::kSame};
  const Output x = Fed({3, 45, 61, 5}, {-1, 45, 61, 5}), wide = ops::Relu(s_, pointwise(x, 50));
  EXPECT_THAT(Kernels({x + pointwise(depthwise(wide, same), 5)}), ElementsAre("_DepthwiseChain"));
  EXPECT_THAT(Kernels({depthwise(wide, {.strides = {2, 2}})}), ElementsAre("_DepthwiseChain"));
  EXPECT_THAT(Kernels({depthwise(wide, {.explicit_padding = {{20, 20, 0, 0}}})}), ElementsAre("_DepthwiseChain"));
  EXPECT_THAT(Kernels({pointwise(depthwise(wide, same), 7), wide}),
              ElementsAre("_Conv2DWithEpilogue", "_DepthwiseChain"));
  // An addend that may broadcast keeps its convolution out, and small images gain nothing.
  EXPECT_THAT(Kernels({Fed({1, 45, 61, 5}, {-1, 45, 61, 5}) + pointwise(depthwise(wide, same), 5)}),
              ElementsAre("_DepthwiseChain", "_Conv2DWithEpilogue"));
  EXPECT_THAT(Kernels({depthwise(pointwise(x, 6), same)}), Not(Contains("_DepthwiseChain")));
}

TEST_F(FusionTest, LeavesABatchNormThatTrainsOrWhoseStatisticsAreRead) {
  const auto conv = [&] { return ops::Conv2D(s_, Fed({2, 3, 3, 2}), Weights({1, 1, 2, 4})); };
  EXPECT_THAT(Kernels({Norm(conv(), true)}), ElementsAre("Conv2D", "FusedBatchNorm"));
  EXPECT_THAT(Kernels({Norm(conv(), false, 1)}), ElementsAre("Conv2D", "FusedBatchNorm"));
}

TEST_F(FusionTest, KeepsTheOrderOfStepsThatDoNotCommute) {
  EXPECT_THAT(Kernels({ops::Relu(s_, Product()) + Weights({19})}), ElementsAre("_MatMulWithEpilogue", "AddV2"));
  EXPECT_THAT(Kernels({(Product() + Fed({3, 19})) * Weights({19})}), ElementsAre("_MatMulWithEpilogue", "Mul"));
  EXPECT_THAT(Kernels({Weights({19}) - Product()}), ElementsAre("MatMul", "Sub"));
  EXPECT_THAT(Kernels({(Product() + Weights({19})) * std::numeric_limits<double>::infinity()}), Contains("Mul"));
}

TEST_F(FusionTest, LetsNanThroughAnActivation) {
  const Output product = Product();
  feeds_[0].value.mutable_values<float>()[0] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT(Kernels({ops::Relu6(s_, product)}), ElementsAre("_MatMulWithEpilogue"));
}

TEST_F(FusionTest, BroadcastsAnAddendWhoseShapeOnlyTheFeedReveals) {
  for (const Shape& shape : {Shape{}, Shape{3, 1}, Shape{2, 3, 19}, Shape{1, 3, 19}}) {
    EXPECT_THAT(Kernels({ops::Relu(s_, Product() + Fed(shape, PartialShape::Unknown()))}),
                ElementsAre("_MatMulWithEpilogue"));
  }
}

TEST_F(FusionTest, LeavesAnIntermediateThatSomethingElseNeeds) {
  for (const Output inner : {Product(), ops::Exp(s_, Fed({3, 19}))}) {
    const Output outer = ops::Relu(s_, inner);
    const std::string last = inner.op().type() == "MatMul" ? "Relu" : "_ElementProgram";  // That gives both.
    EXPECT_THAT(Kernels({outer, inner}), Contains(last));
    EXPECT_THAT(Kernels({outer, ops::Softmax(s_, inner)}), Contains(last));
    EXPECT_THAT(Kernels({ops::Relu(s_.WithDevice("/cpu:1"), inner)}), Contains("Relu"));
    feeds_.push_back({inner, RandomTensor(DType::kFloat, {3, 19})});
    EXPECT_THAT(Kernels({outer}), ElementsAre("Relu"));
  }
}

TEST_F(FusionTest, KeepsAControlEdge) {
  const Variable count = ops::Variable(s_, 0.0);
  const Scope after = s_.After({ops::AssignAdd(s_, count, 1.0)});
  Session session(s_.graph());
  session.InitializeVariables();
  const Output x = Fed({2, 2});
  session.Run(feeds_, {ops::Relu(s_, ops::MatMul(after, x, x))});
  session.Run(feeds_, {ops::Relu(s_, ops::Exp(after, x))});
  session.Run(feeds_, {ops::MatMul(s_, ops::Transpose(after, x, {1, 0}), x)});
  EXPECT_EQ(session.GetVariable(count).scalar<float>(), 3);
}

TEST_F(FusionTest, DoesNotMoveAReadPastAWrite) {
  const Variable w = ops::Variable(s_, Weights({2, 2}), {.resource = false});
  const Output read = ops::Read(s_, w), written = ops::Assign(s_, w, Weights({2, 2})).output();
  EXPECT_THAT(Kernels({ops::MatMul(s_, Fed({2, 2}), read) + written}), Contains("MatMul"));
  EXPECT_THAT(Kernels({ops::Exp(s_, read) + written}), Contains("Exp"));
}

TEST_F(FusionTest, FoldsOnlyATransposeOfTheMatrices) {
  EXPECT_THAT(Kernels({ops::MatMul(s_, ops::Transpose(s_, Fed({4, 3}), {1, 0}), ops::Transpose(s_, Fed({4, 2}), {1, 0}),
                                   {.transpose_b = true})}),
              ElementsAre("MatMul"));
  const auto batched = [&](const Dims& order) {
    return ops::BatchMatMul(s_, Fed({3, 3, 3}), ops::Transpose(s_, Fed({3, 3, 3}), order));
  };
  EXPECT_THAT(Kernels({batched({0, 2, 1})}), ElementsAre("BatchMatMulV2"));
  EXPECT_THAT(Kernels({batched({1, 0, 2})}), Contains("Transpose"));
}

TEST_F(FusionTest, FoldsOnlyPaddingAroundTheImage) {
  const auto conv = [&](int channels, ops::Padding padding) {
    const Tensor amounts = Tensor::Of<int32_t>({0, 0, 1, 2, 3, 0, 0, channels}, {4, 2});
    return ops::Conv2D(s_, ops::Pad(s_, Fed({1, 4, 4, 2}), amounts), Weights({3, 3, 2 + channels, 5}),
                       {.padding = padding});
  };
  EXPECT_THAT(Kernels({conv(0, ops::Padding::kValid)}), ElementsAre("Conv2D"));
  EXPECT_THAT(Kernels({conv(0, ops::Padding::kSame)}), Contains("Pad"));
  EXPECT_THAT(Kernels({conv(1, ops::Padding::kValid)}), Contains("Pad"));
}

TEST_F(FusionTest, RunsElementwiseNodesAsOneProgram) {
  // Rows shorter and longer than a tile, and operands that are rows, columns, scalars, or no matrix at all.
  const std::pair<Shape, Shape> shapes[] = {{{300, 7}, {7}},        {{5, 2500}, {5, 1}}, {{9000}, {}},
                                            {{4, 3, 5}, {4, 1, 5}}, {{6, 1}, {1, 5}},    {{0, 3}, {3}}};
  for (const auto& [large, small] : shapes) {
    const Output x = Fed(large), y = ops::Tanh(s_, x * ops::Exp(s_, Fed(small)));
    EXPECT_THAT(Kernels({ops::LeakyRelu(s_, y * y - x, 0.3F) + y}), ElementsAre("_ElementProgram"));
  }
}

TEST_F(FusionTest, NamesTheNodeOfAProgramWhoseOperandsDoNotFit) {
  const Output sum = ops::Add(s_.WithName("culprit"), Fed({2}, {-1}), Fed({3}, {-1}));
  EXPECT_THAT([&] { Evaluate(ops::Exp(s_, sum), feeds_); }, ThrowsError(Code::kInvalidArgument, HasSubstr("culprit")));
}

TEST_F(FusionTest, SumsProductsWithoutMakingThem) {
  const auto sums = AllOf(Contains("_AddProduct"), Not(Contains("MatMul")));
  const auto terms = [&] {
    return InputList{Thin(), Fed({70, 90}), Thin(3), Thin(40), Thin(0), Thin(4), Thin(4), Thin(4)};
  };
  EXPECT_THAT(Kernels({ops::AddN(s_, terms())}), sums);
  EXPECT_THAT(Kernels({ops::AccumulateN(s_, terms())}), sums);
  EXPECT_THAT(Kernels({ops::AddN(s_, {ops::AddN(s_, {Thin(), Thin()}), Thin()})}),
              ElementsAre("_AddProduct", "_AddProduct", "_AddProduct", "_EndProductSum"));
  const Output fetched = Thin();
  EXPECT_THAT(Kernels({ops::AddN(s_, {Thin(), fetched, Thin()}), fetched}), Contains("MatMul"));
}

TEST_F(FusionTest, SumsAWeightsGradientAcrossALoop) {
  const Output w = Fed({60, 60});
  for (const int trips : {0, 1, 9}) {
    const std::vector<Output> results = ops::While(
        s_, {0, Fed({1, 60})}, [&](const Scope& s, const std::vector<Output>& v) { return ops::Less(s, v[0], trips); },
        [&](const Scope& s, const std::vector<Output>& v) -> std::vector<Output> {
          return {ops::Add(s, v[0], 1), ops::Tanh(s, ops::Mul(s, ops::MatMul(s, v[1], w), 0.2))};
        });
    EXPECT_THAT(Kernels(Gradients(s_, {results[1]}, {w})), Contains("_EndProductSum")) << trips;
  }
}

TEST_F(FusionTest, LeavesASumThatItsLoopReads) {
  const Output x = Fed({1, 20});
  const std::vector<Output> results = ops::While(
      s_, {0, Fed({20, 20})}, [&](const Scope& s, const std::vector<Output>& v) { return ops::Less(s, v[0], 3); },
      [&](const Scope& s, const std::vector<Output>& v) -> std::vector<Output> {
        return {ops::Add(s, v[0], 1),
                ops::Add(s, v[1], ops::MatMul(s, x, ops::MatMul(s, x, v[1]), {.transpose_a = true}))};
      });
  EXPECT_THAT(Kernels({results[1]}), Not(Contains("_EndProductSum")));
}

}  // namespace
}  // namespace sluice
