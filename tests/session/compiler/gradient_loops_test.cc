// What a gradient's loop learns from the loop that it undoes, when the batch's size is open.
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ops::Outputs;
constexpr int kUnits = 70, kSteps = 6;

class GradientLoopTest : public FusionTest {
 protected:
  static Output List(const Scope& s, std::string_view op, const InputList& inputs, int output = 0) {
    return s.Add(op, inputs, {{"element_dtype", DType::kFloat}}).output(output);
  }
  static Output Push(const Scope& s, Output list, Output value) { return List(s, "TensorListPushBack", {list, value}); }
  Output Empty() const { return List(s_, "EmptyTensorList", {-1, -1}); }

  using Body = std::function<Outputs(const Scope&, const Outputs&)>;
  // `body` gives all the variables but the first, which counts.
  Outputs Repeat(const Input& steps, Outputs variables, const Body& body,
                 const std::vector<PartialShape>& shapes = {}) {
    const Output count = s_.Resolve(steps);
    variables.insert(variables.begin(), ops::Const(s_, 0));
    const auto step = [&](const Scope& s, const Outputs& v) {
      Outputs next = body(s, v);
      next.insert(next.begin(), v[0] + 1);
      return next;
    };
    return ops::While(s_, variables, [&](const Scope&, const Outputs& v) { return v[0] < count; }, step,
                      {.shape_invariants = shapes});
  }

  // As TensorFlow 2 builds it: the first loop pushes its weights at each step, and the second multiplies by those it
  // pops.
  Output WithPoppedWeights(int steps, const std::function<Output(const Scope&, Output step)>& weights) {
    const Output x = Fed({3, kUnits}, {-1, kUnits});
    const Outputs lists = Repeat(steps, {x, Empty(), Empty()}, [&](const Scope& s, const Outputs& v) -> Outputs {
      const Output w = weights(s, v[0]);
      return {ops::Tanh(s, ops::MatMul(s, v[1], w)), Push(s, v[2], w), Push(s, v[3], v[1])};
    });
    const auto undo = [&](const Scope& s, const Outputs& v) -> Outputs {
      const Output w = List(s, "TensorListPopBack", {v[2], -1}, 1), h = List(s, "TensorListPopBack", {v[3], -1}, 1);
      const Output term = ops::Reshape(s, ops::MatMul(s, h, w, {.transpose_b = true}), ops::Shape(s, v[1]));
      return {ops::Sin(s, v[1] + term), w.op().output(0), h.op().output(0)};
    };
    return Repeat(lists[0], {x, lists[2], lists[3]}, undo)[1];
  }
};

TEST_F(GradientLoopTest, TensorFlow1sFormIsBatchedAcrossTime) {
  const Output x = Fed({kSteps, 3, kUnits}, {kSteps, -1, kUnits}), w = Weights({2 * kUnits, kUnits}, -0.1, 0.1);
  const auto inputs = ops::TensorArray::Unstack(s_, x);
  const Output zeros = ops::Fill(s_, ops::Pack(s_, {ops::Gather(s_, ops::Shape(s_, x), 1), kUnits}), 0.0F);
  for (const Output initial : {zeros, Fed({3, kUnits}, {-1, kUnits})}) {
    const Output last = Repeat(kSteps, {initial}, [&](const Scope& s, const Outputs& v) -> Outputs {
      return {ops::Tanh(s, ops::MatMul(s, ops::Concat(s, {inputs.Read(s, v[0]), v[1]}, 1), w))};
    })[1];
    Kernels(Gradients(s_, {last}, {x}));
    // The inputs' product and its gradient, each in two blocks, and the state's gradient at each step.
    EXPECT_EQ(calls_["MatMul"], 4 + kSteps);
  }
}

TEST_F(GradientLoopTest, WeightsThatWerePushedAtEveryStepAreReadOnce) {
  const Output w = Weights({kUnits, kUnits}, -0.2, 0.2);
  EXPECT_THAT(Kernels({WithPoppedWeights(kSteps, [&](const Scope&, Output) { return w; })}), Not(Contains("Reshape")));
  EXPECT_EQ(calls_["TensorListPopBack"], kSteps);
  EXPECT_EQ(calls_["MatMul"], kSteps + 2);
  Kernels({WithPoppedWeights(0, [&](const Scope&, Output) { return w; })});
}

TEST_F(GradientLoopTest, WeightsThatChangeArePoppedInTurn) {
  const Output w = Weights({kUnits, kUnits}, -0.05, 0.05);
  Kernels({WithPoppedWeights(
      kSteps, [&](const Scope& s, Output step) { return ops::Mul(s, w, ops::Cast(s, step, DType::kFloat)); })});
  EXPECT_EQ(calls_["TensorListPopBack"], 2 * kSteps);
}

TEST_F(GradientLoopTest, ASizeThatGrowsIsNotTakenForTheOneThatEntered) {
  const Output x = Fed({1, 4}, {-1, 4});
  const auto grow = [&](const Scope& s, const Outputs& v) -> Outputs {
    return {ops::Concat(s, {v[1], x}, 0), ops::BroadcastTo(s, x, ops::Shape(s, v[1])), v[2]};
  };
  const Outputs last = Repeat(4, {x, x, x}, grow, {{}, {-1, 4}, {-1, 4}, {-1, 4}});
  Kernels({last[2], ops::BroadcastTo(s_, x, ops::Shape(s_, last[3]))});
}

}  // namespace
}  // namespace sluice
