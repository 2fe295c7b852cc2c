// Layers as libraries spell them: 1-D convolutions, dense Einsums, tanh's GELU and squeeze-and-excite.
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

class LayerSpellingTest : public FusionTest {
 protected:
  Output Conv1D(Output x, const Shape& filter, ops::Padding padding = ops::Padding::kValid) {
    const Output y = ops::Conv2D(s_, ops::ExpandDims(s_, x, -3), Weights(filter, -0.3, 0.3), {.padding = padding});
    return s_.Apply("Squeeze", {y}, {{"squeeze_dims", Dims{-3}}});
  }

  // As TensorFlow dilates a sequence of open length: it pads to a multiple of the rate, and crops that off again.
  Output Dilated(Output x, int rate, int margin, const std::function<Output(Output)>& conv) {
    const Output length = ops::Gather(s_, ops::Shape(s_, x), 1) + 2 * margin;
    const Output spare = ops::FloorMod(s_, rate - ops::FloorMod(s_, length, rate), rate);
    const auto pair = [&](int before, Output after) { return ops::Pack(s_, {ops::Pack(s_, {before, after})}); };
    const Output spread = s_.Apply("SpaceToBatchND", {x, Tensor::Of({rate}), pair(margin, spare + margin)});
    return s_.Apply("BatchToSpaceND", {conv(spread), Tensor::Of({rate}), pair(0, spare)});
  }

  static auto IsOneConvolution() {
    return AllOf(Contains("_Conv2DWithEpilogue"),
                 ::testing::Each(::testing::AnyOf("_Conv2DWithEpilogue", "ExpandDims", "Squeeze")));
  }
};

TEST_F(LayerSpellingTest, AConvolutionOfSequencesTakesItsPaddingBiasResidualAndActivation) {
  for (const int64_t length : {1, 7, 900}) {
    const Output x = Fed({2, length, 20}, {-1, -1, 20});
    const Output causal = Conv1D(ops::Pad(s_, x, Tensor::Of({0, 0, 2, 0, 0, 0}, {3, 2})), {1, 3, 20, 20});
    EXPECT_THAT(Kernels({ops::Relu(s_, ops::BiasAdd(s_, causal, Weights({20})) + x)}), IsOneConvolution());
  }
}

TEST_F(LayerSpellingTest, ASequenceOfOpenLengthIsDilatedWithoutCopies) {
  for (const auto& [length, margin] : {std::pair{9, 0}, {30, 4}, {1, 4}, {32, 0}}) {
    const Output y =
        Dilated(Fed({2, length, 5}, {-1, -1, 5}), 4, margin, [&](Output x) { return Conv1D(x, {1, 3, 5, 6}); });
    EXPECT_THAT(Kernels({y + Weights({1, 1, 6})}), IsOneConvolution()) << length;
  }
}

TEST_F(LayerSpellingTest, ADenseEinsumHasAnEpilogue) {
  const auto einsum = [&](std::string equation, Output x, const Shape& weights) {
    return s_.Apply("Einsum", {x, Weights(weights)}, {{"equation", std::move(equation)}});
  };
  const Output heads = ops::Relu(s_, einsum("abc,cde->abde", Fed({2, 5, 6}, {-1, -1, 6}), {6, 3, 4}) + Weights({3, 4}));
  EXPECT_THAT(Kernels({einsum("abcd,cde->abe", heads, {3, 4, 7}) + Weights({7})}),
              AllOf(Not(Contains("Einsum")), Not(Contains("AddV2")), Not(Contains("Relu"))));
  EXPECT_THAT(Kernels({einsum("abcd,dce->abe", heads, {4, 3, 7})}), Contains("Einsum"));
}

TEST_F(LayerSpellingTest, AReferenceIsReadOnlyAfterTheWriteThatItsReaderWaitsFor) {
  const Output bias = s_.Apply("VariableV2", {}, {{"dtype", DType::kFloat}, {"shape", PartialShape{19}}});
  const Output sums = ops::Reshape(s_, Product(), {1, -1, 19});
  const Output y = ops::Add(s_.After({s_.Add("Assign", {bias, Weights({19})})}), sums, bias);
  EXPECT_EQ(Session(s_.graph()).Run(feeds_, {y})[0].shape(), (Shape{1, 3, 19}));
}

TEST_F(LayerSpellingTest, TanhsGeluJoinsAProductThroughAReshape) {
  const auto gelu = [&](Output x, float cubic) {
    return x * (0.5F * (1 + ops::Tanh(s_, 0.7978845608F * (x + cubic * ops::Pow(s_, x, 3.0F)))));
  };
  const auto sums = [&] { return ops::Reshape(s_, Product() + Weights({19}), {1, -1, 19}); };
  EXPECT_THAT(Kernels({gelu(sums(), 0.044715F)}), ElementsAre("_MatMulWithEpilogue", "Reshape"));
  EXPECT_THAT(Kernels({gelu(sums(), 0.05F)}), Contains("_ElementProgram"));
  const Output edges = ops::Placeholder(s_, DType::kFloat, {7});
  feeds_.push_back({edges, Tensor::Of<float>({-INFINITY, -1e20F, -3, 0, 1e20F, INFINITY, NAN})});
  EXPECT_THAT(Kernels({gelu(edges, 0.044715F)}), ElementsAre("_TanhGelu"));
}

TEST_F(LayerSpellingTest, AGateOfEachChannelGoesIntoTheFilter) {
  for (const auto& [images, gates] : {std::pair{1, 1}, {3, 3}, {3, 1}, {1, 3}, {0, 0}}) {
    const Output gated = Fed({gates, 1, 1, 20}, {-1, 1, 1, 20}) * Fed({images, 9, 8, 20}, {-1, 9, 8, 20});
    const Output y = ops::Conv2D(s_, gated, Weights({1, 1, 20, 7})) + Weights({7}) + Fed({1, 9, 8, 7}, {-1, 9, 8, 7});
    EXPECT_THAT(Kernels({y}), Contains("_ProjectEachImage"));
  }
}

}  // namespace
}  // namespace sluice
