// Programs with reductions, several results, parts of a Split, and updates of variables.
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ops::Outputs;

class ElementProgramTest : public FusionTest {
 protected:
  Output Normalized(Output x, const Dims& axes) {
    const Output centred = x - ops::Mean(s_, x, axes, {.keep_dims = true});
    const Output variance = ops::Mean(s_, ops::Square(s_, centred), axes, {.keep_dims = true});
    return centred * ops::Rsqrt(s_, variance + 0.1) * Weights({x.shape().dim(-1).value()});
  }
};

TEST_F(ElementProgramTest, ALayerNormIsOneKernelAtAnySize) {
  for (const Shape& shape : {Shape{3, 5, 19}, Shape{1, 1, 7}, Shape{2, 300, 33}, Shape{2, 3, 1}, Shape{2, 1, 5000},
                             Shape{1, 2, 40'000}, Shape{0, 2, 4}, Shape{2, 2, 0}}) {
    EXPECT_THAT(Kernels({Normalized(Fed(shape, {-1, -1, shape.dim(2)}), {2})}), ElementsAre("_ElementProgram"))
        << StrCat(shape);
  }
}

TEST_F(ElementProgramTest, ColumnsAreReducedAsTheyAreMade) {
  for (const Shape& shape : {Shape{700, 19}, Shape{1, 19}, Shape{130, 2100}, Shape{20'000, 1}, Shape{0, 3}}) {
    const Output x = Fed(shape, {-1, shape.dim(1)}), y = ops::Tanh(s_, x) * 0.1;
    EXPECT_THAT(Kernels({y, ops::Sum(s_, y, {0}), ops::Mean(s_, y * x, {0}), ops::Min(s_, y, {0}),
                         ops::Max(s_, x, {0}, {.keep_dims = true})}),
                ElementsAre("_ElementProgram"))
        << StrCat(shape);
    EXPECT_THAT(Kernels({ops::Mean(s_, ops::Square(s_, x), {0, 1})}), ElementsAre("_ElementProgram")) << StrCat(shape);
  }
}

TEST_F(ElementProgramTest, WhatReadsAColumnsTotalWaitsForIt) {
  EXPECT_EQ(Kernels({Normalized(Fed({40, 9, 6}), {0, 1})}).size(), 3);
}

TEST_F(ElementProgramTest, SizesThatTurnOutToBroadcastAreStillRight) {
  const PartialShape open = {-1, -1, 6};
  EXPECT_THAT(Kernels({Normalized(Fed({4, 1, 6}, open) * Fed({1, 5, 6}, open), {2})}), ElementsAre("_ElementProgram"));
  const Output narrow = ops::Tanh(s_, Fed({1, 1, 6}, open));
  Kernels({narrow, ops::Sum(s_, narrow, {0, 1}), ops::Sum(s_, narrow + Fed({3, 5, 6}, open), {2})});
}

TEST_F(ElementProgramTest, ComparisonsSelectionsAndCastsAreSteps) {
  const Output x = Fed({37, 70}), kept = Fed({37, 1}) > 0.1F, positive = x * 2 > 0;
  EXPECT_THAT(Kernels({ops::Select(s_, kept, x / 0.9F, 0.0F) + ops::Cast(s_, positive, DType::kFloat), positive}),
              ElementsAre("_ElementProgram"));
}

TEST_F(ElementProgramTest, ACellReadsItsGatesWhereTheyLie) {
  for (const Shape& state : {Shape{50, 70}, Shape{1, 70}, Shape{3, 50, 70}}) {
    const Outputs gates = ops::Split(s_, 1, Fed({50, 210}), 3);
    const Output c = ops::Sigmoid(s_, gates[0]) * Fed(state) + ops::Tanh(s_, gates[1]);
    EXPECT_THAT(Kernels({c, ops::Sigmoid(s_, gates[2]) * c}), Not(Contains("Split"))) << StrCat(state);
  }
  const Outputs parts = ops::SplitV(s_, Fed({9, 7}), {1, 6}, -1);
  EXPECT_THAT(Kernels({ops::Exp(s_, parts[0]) * parts[1]}), ElementsAre("_ElementProgram"));
}

TEST_F(ElementProgramTest, APartThatIsRepeatedIsNotOverwritten) {
  const Output whole = ops::MatMul(s_, Fed({1, 3}), Weights({3, 4 * 1500}));
  Kernels({ops::Tanh(s_, Fed({4, 1500}) * ops::Split(s_, 1, whole, 4)[0])});
}

TEST_F(ElementProgramTest, NothingIsJoinedAroundAnotherNodeOrAcrossABranch) {
  const Output a = ops::Tanh(s_, Fed({5, 5}));
  EXPECT_THAT(Kernels({a * ops::MatMul(s_, a, a)}), ElementsAre("Tanh", "MatMul", "Mul"));
  const auto side = [&](const Scope& s) -> Outputs { return {ops::Exp(s, a)}; };
  Kernels({a, ops::Cond(s_, ops::Sum(s_, Fed({1})) > 5, side, [&](const Scope&) -> Outputs { return {a}; })[0]});
}

TEST_F(ElementProgramTest, AVariableIsUpdatedInOnePassAndEarlierReadsKeepTheirValue) {
  const Tensor initial = RandomTensor(DType::kFloat, {90, 70});
  const Variable mean = ops::Variable(s_, initial, {.resource = true});
  const Output before = ops::Read(s_, mean);
  const Scope after = s_.After({ops::AssignAdd(s_, mean, (Fed({70}) - before) * 0.1F)});
  EXPECT_THAT(Kernels({ops::Read(after, mean)}),
              AllOf(Contains("_UpdateByProgram"), Not(Contains("AssignAddVariableOp"))));
  Kernels({ops::Read(after, mean) - before});
}

TEST_F(ElementProgramTest, AnUpdateOfAnotherShapeIsRefused) {
  const Variable v = ops::Variable(s_, Tensor::Zeros(DType::kFloat, {3}), {.resource = true});
  const Operation update = ops::AssignSub(s_, v, Fed({4}, {-1}) * 2);
  Session session(s_.graph());
  session.InitializeVariables();
  EXPECT_THAT([&] { session.Run(feeds_, {}, {update}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("[4]")));
  EXPECT_THAT(session.GetVariable(v), IsTensor(Tensor::Zeros(DType::kFloat, {3})));
}

}  // namespace
}  // namespace sluice
