// The passes for models as Keras and Transformers export them: open sizes, and their spellings of common layers.
#include "session/compiler/analysis/symbolic_sizes.h"
#include "sluice/nn.h"
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ::testing::IsSupersetOf;

class OpenSizesTest : public FusionTest {
 protected:
  Output Sequence(int64_t width) { return Fed({2, 5, width}, {-1, -1, width}); }
  Output Einsum(std::string_view equation, Output a, Output b) {
    return s_.Apply("Einsum", {a, b}, {{"equation", std::string(equation)}});
  }
  Output Flags(const Shape& shape) { return Fed(shape) > -0.3F; }

  // As tf.tensordot builds it.
  Output Tensordot(Output x, int64_t units) {
    const int64_t width = x.shape().dim(-1).value();
    const Output leading = ops::Gather(s_, ops::Shape(s_, x), {0, 1});
    const Output flat = ops::Reshape(s_, x, ops::Pack(s_, {ops::Prod(s_, leading), static_cast<int>(width)}));
    const Output product = ops::MatMul(s_, flat, Weights({width, units}));
    return ops::Reshape(s_, product, ops::Concat(s_, {leading, Tensor::Of({static_cast<int>(units)})}, 0));
  }
};

TEST_F(OpenSizesTest, SymbolsFollowOnlyWhatIsSureToBeEqual) {
  const Output x = Sequence(6), other = Sequence(6), sizes = ops::Shape(s_, x);
  const ops::Outputs fetches = {x,
                                ops::Tanh(s_, x) * Weights({6}),
                                ops::Transpose(s_, x, {1, 0, 2}),
                                ops::Reshape(s_, x, ops::Pack(s_, {ops::Gather(s_, sizes, 0), -1, 2, 3})),
                                x + other,
                                ops::StridedSlice(s_, x, {0}, {1000}, {1}),
                                ops::StridedSlice(s_, x, {0}, {100'000'000}, {1})};
  const ops::Outputs fed = {x, other};
  const internal::PlanGraph graph(*s_.graph(), {fed, fetches});
  const internal::SymbolicSizes symbols(graph);
  std::vector<Dims> shapes(fetches.size());
  for (const auto& node : graph.nodes()) {
    if (node->op == "_Fetch") shapes[node->attrs.Get<int64_t>("index")] = *symbols.ShapeOf(node->inputs[0]);
  }
  const int64_t batch = shapes[0][0], length = shapes[0][1];
  EXPECT_NE(batch, length);
  EXPECT_EQ(shapes[1], shapes[0]);
  EXPECT_EQ(shapes[2], (Dims{length, batch, 6}));
  EXPECT_EQ(shapes[3], (Dims{batch, length, 2, 3}));
  for (const int i : {4, 5, 6}) EXPECT_NE(shapes[i][0], batch) << i;
}

TEST_F(OpenSizesTest, ASizeThatIsShiftedOrCutShortIsNoOtherSize) {
  const Output x = Fed({2, 6, 4}, {-1, -1, 4}), other = Fed({3}, {-1});
  const Output shorter = ops::StridedSlice(s_, x, {0, 1}, {0, 0}, {1, 1}, {.begin_mask = 1, .end_mask = 3});
  const Output longer = ops::Pad(s_, ops::Transpose(s_, x, {1, 0, 2}), Tensor::Of({0, 0, 0, 1, 0, 0}, {3, 2}));
  for (const Output y : {shorter, longer}) {
    Kernels({ops::Reshape(s_, y, ops::Gather(s_, ops::Shape(s_, y), {1, 0, 2}))});
  }
  const Output tall = Fed({7, 4}, {-1, 4});
  const Output cut = ops::StridedSlice(s_, tall, {0}, ops::Shape(s_, other), {1});
  Kernels({ops::Fill(s_, ops::Shape(s_, cut * 2), 1.0F), ops::Shape(s_, ops::Tanh(s_, cut))});
  const Output empty = Fed({0, 0}, {-1, -1});
  Kernels({ops::Reshape(s_, empty, ops::Pack(s_, {ops::Gather(s_, ops::Shape(s_, empty), 0), -1}))});
}

TEST_F(OpenSizesTest, ADenseLayerOnASequenceIsOneKernel) {
  const Output x = Sequence(6), sums = Tensordot(x, 19) + Weights({19});
  const Output gelu = 0.5F * sums * ops::Erfc(s_, -sums * 0.70710678F);
  EXPECT_THAT(Kernels({Tensordot(gelu, 6) + Weights({6}) + x}),
              ElementsAre("_BatchMatMulWithEpilogue", "_BatchMatMulWithEpilogue"));
}

TEST_F(OpenSizesTest, AProductThatIsReshapedOtherwiseStaysAsItIs) {
  const Output x = Sequence(6);
  const Output product = ops::MatMul(s_, ops::Reshape(s_, x, {-1, 6}), Weights({6, 4}));
  const Output swapped = ops::Concat(s_, {ops::Gather(s_, ops::Shape(s_, x), {1, 0}), Tensor::Of({4})}, 0);
  EXPECT_THAT(Kernels({ops::Reshape(s_, product, swapped)}), Contains("MatMul"));
}

TEST_F(OpenSizesTest, ABiasForEachHeadJoinsItsProduct) {
  const Output heads = ops::Reshape(s_, ops::BatchMatMul(s_, Sequence(6), Weights({6, 12})), {-1, 5, 3, 4});
  EXPECT_THAT(Kernels({heads + Weights({3, 4})}), ElementsAre("_BatchMatMulWithEpilogue", "Reshape"));
  const Output other = ops::Reshape(s_, ops::BatchMatMul(s_, Sequence(6), Weights({6, 12})), {-1, 5, 3, 4});
  EXPECT_THAT(Kernels({other + Weights({4})}), Contains("AddV2"));
}

TEST_F(OpenSizesTest, GatedActivationsJoinEveryKindOfProduct) {
  const std::function<Output(Output)> activations[] = {
      [&](Output x) { return ops::Sigmoid(s_, x) * x; }, [&](Output x) { return x * (ops::Relu6(s_, x + 3) / 6); },
      [&](Output x) { return x * ops::Relu6(s_, 3 + x) * (1.0F / 6); },
      [&](Output x) { return 0.5F * x * (1 + ops::Erf(s_, x / 1.4142135F)); }};
  const ops::ConvOptions same{.padding = ops::Padding::kSame};
  for (const auto& activation : activations) {
    const auto conv = [&](int64_t in, int64_t out) {
      return ops::Conv2D(s_, Fed({1, 19, 21, in}), Weights({3, 3, in, out}, -0.3, 0.3), same);
    };
    for (const Output sums :
         {Product(), ops::MatMul(s_, Fed({70, 900}), Weights({900, 67}, -0.1, 0.1)), conv(3, 20), conv(50, 70),
          conv(20, 2), ops::DepthwiseConv2dNative(s_, Fed({1, 9, 11, 19}), Weights({3, 3, 19, 1}), same)}) {
      EXPECT_THAT(Kernels({activation(sums)}), ElementsAre(::testing::EndsWith("WithEpilogue")));
    }
    const Output edges = ops::Placeholder(s_, DType::kFloat, {7});
    feeds_.push_back({edges, Tensor::Of<float>({-INFINITY, -200, -3, 0, 200, INFINITY, NAN})});
    EXPECT_EQ(Kernels({activation(edges)}).size(), 1);
  }
  const Output x = Product();
  EXPECT_THAT(Kernels({x * (ops::Relu6(s_, x + 2) / 6)}), Contains("_ElementProgram"));
}

TEST_F(OpenSizesTest, AGradientMakesNoTensorOnlyToRepeatAValue) {
  const Output x = Fed({4, 3, 8}, {-1, 3, 8}), mean = ops::Mean(s_, x, {0, 1}, {.keep_dims = true});
  const Output variance = ops::Mean(s_, ops::SquaredDifference(s_, x, mean), {0, 1}, {.keep_dims = true});
  const Output y = ops::Tanh(s_, x) * ops::Rsqrt(s_, variance + 1);
  const std::vector<std::string> kernels = Kernels(Gradients(s_, {y}, {x}, {.grad_ys = {ops::Cos(s_, x)}}));
  EXPECT_THAT(kernels, AllOf(Not(Contains("BroadcastTo")), Not(Contains("BroadcastGradientArgs"))));
}

TEST_F(OpenSizesTest, ABroadcastThatDecidesTheShapeOrMayFailStays) {
  const Output wide = ops::BroadcastTo(s_, Fed({1, 6}), ops::Shape(s_, Sequence(6)));
  EXPECT_THAT(Kernels({wide * 2}), Contains("BroadcastTo"));
  EXPECT_THAT(Kernels({wide + Fed({1, 1, 6}, {-1, -1, 6})}), Contains("BroadcastTo"));
}

TEST_F(OpenSizesTest, AttentionIsFusedAsKerasSpellsIt) {
  const Output q = Fed({2, 21, 3, 8}, {-1, 21, 3, 8}), k = Fed({2, 37, 3, 8}), v = Fed({2, 37, 3, 5});
  const auto attend = [&](Output scores, std::string_view mixing) {
    return Kernels({Einsum(mixing, ops::Softmax(s_, scores), v)});
  };
  EXPECT_THAT(attend(Einsum("BTNH,BSNH->BNTS", q, k) * 0.3F, "BNTS,BSNH->BTNH"), ElementsAre("_Attention"));
  EXPECT_THAT(attend(Einsum("aecd,abcd->acbe", k, q) + Fed({2, 1, 1, 37}) + 1e-9F, "acbe,aecd->abcd"),
              ElementsAre("_Attention"));
  const Output scores = Einsum("BTNH,BSNH->BNTS", q, k);
  EXPECT_THAT(attend(ops::Select(s_, Flags({21, 37}), scores, -2e38F), "BNTS,BSNH->BTNH"), Not(Contains("Softmax")));
  EXPECT_THAT(attend(Einsum("BTNH,BSNH->BNTS", q, k), "BNTS,BSNH->BHNT"), Contains("Softmax"));
}

TEST_F(OpenSizesTest, AttentionHidesScoresAsSelectDoes) {
  const auto scores = [&] { return ops::BatchMatMul(s_, Fed({2, 19, 4}), Fed({2, 4, 35})) / 2 + Fed({35}); };
  const auto attend = [&](Output logits) {
    return Kernels({ops::BatchMatMul(s_, ops::Softmax(s_, logits), Fed({2, 35, 3}))});
  };
  const Output twice = ops::Select(s_, Flags({2, 19, 1}), ops::Select(s_, Flags({19, 35}), -INFINITY, scores()), -1e9F);
  EXPECT_THAT(attend(twice), AllOf(Contains("_Attention"), Not(Contains("SelectV2"))));
  s_.graph()->set_seed(1);
  nn::Attention attention(s_, 2, 4);
  const Output x = Sequence(6);
  EXPECT_THAT(Kernels({attention(x, x, {.mask = Flags({2, 5, 5}), .causal = true})}), Contains("_Attention"));
}

TEST_F(OpenSizesTest, ALoopSumsProductsThatAddNAdds) {
  const Output a = Fed({2, 70}), b = Fed({2, 90});
  const auto body = [&](const Scope& s, const ops::Outputs& v) -> ops::Outputs {
    return {v[0] + 1,
            ops::AddN(s, {v[1], ops::MatMul(s, a * ops::Cast(s, v[0], DType::kFloat), b, {.transpose_a = true})})};
  };
  const Output sum = ops::While(
      s_, {0, ops::Zeros(s_, {70, 90})}, [](const Scope&, const ops::Outputs& v) { return v[0] < 5; }, body)[1];
  EXPECT_THAT(Kernels({sum}), IsSupersetOf({"_AddProduct", "_EndProductSum"}));
}

}  // namespace
}  // namespace sluice
