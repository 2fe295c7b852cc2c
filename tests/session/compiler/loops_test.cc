// Work that isn't repeated: within a loop, and from one run to the next.
#include <thread>

#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

using ops::Outputs;
constexpr int64_t kUnits = 70;

class LoopTest : public FusionTest {
 protected:
  using Cell = std::function<Outputs(const Scope&, Output step, Output x, const Outputs& state)>;

  Output Learned(const Shape& shape, bool resource = true) {
    return ops::Read(s_, ops::Variable(s_, Weights(shape, -0.1, 0.1), {.resource = resource}));
  }

  // Runs `cell` along the first axis of `input`, and stacks the last part of its state.
  Output Scan(Output input, const Outputs& initial, const Cell& cell) {
    const auto steps = static_cast<int>(input.shape().dim(0).value());
    const auto inputs = ops::TensorArray::Unstack(s_, input);
    const ops::TensorArray outputs(s_, DType::kFloat, steps, {.element_shape = initial.back().shape()});
    Outputs variables = {ops::Const(s_, 0), outputs.flow()};
    variables.insert(variables.end(), initial.begin(), initial.end());
    const Outputs last = ops::While(
        s_, variables, [&](const Scope&, const Outputs& v) { return v[0] < steps; },
        [&](const Scope& s, const Outputs& v) {
          Outputs next = cell(s, v[0], inputs.Read(s, v[0]), Outputs(v.begin() + 2, v.end()));
          next.insert(next.begin(), {v[0] + 1, outputs.WithFlow(v[1]).Write(s, v[0], next.back()).flow()});
          return next;
        });
    return outputs.WithFlow(last[1]).Stack(s_);
  }

  static Output Layer(const Scope& s, Output x, Output h, Output w) {
    return ops::Tanh(s, ops::MatMul(s, ops::Concat(s, {x, h}, 1), w));
  }
  Output TwoLayers(Output input, Output first, Output second) {
    const Output zeros = ops::Zeros(s_, {input.shape().dim(1).value(), kUnits});
    return Scan(input, {zeros, zeros}, [&](const Scope& s, Output, Output x, const Outputs& h) -> Outputs {
      const Output middle = Layer(s, x, h[0], first);
      return {middle, Layer(s, middle, h[1], second)};
    });
  }

  Output Repeat(int count, Output x, const std::function<Output(const Scope&, Output)>& body) {
    return ops::While(
        s_, {0, x}, [&](const Scope&, const Outputs& v) { return v[0] < count; },
        [&](const Scope& s, const Outputs& v) -> Outputs { return {v[0] + 1, body(s, v[1])}; })[1];
  }
};

TEST_F(LoopTest, MultipliesEachLayersInputsOnceForABlockOfSteps) {
  const Shape shape{2 * kUnits, kUnits};
  for (const auto [steps, batch, blocks] : {std::array{9, 1, 1}, {0, 2, 0}, {300, 1, 2}, {256, 1, 1}, {11, 100, 4}}) {
    Kernels({TwoLayers(Fed({steps, batch, kUnits}), Weights(shape, -0.1, 0.1), Learned(shape, batch == 1))});
    EXPECT_EQ(calls_["MatMul"], 2 * blocks) << steps;
    EXPECT_EQ(calls_["_MatMulWithEpilogue"], 2 * steps);
    EXPECT_EQ(calls_["ConcatV2"], 0);
  }
}

TEST_F(LoopTest, StagesTheGradientToo) {
  const Output x = Fed({20, 3, kUnits}), first = Learned({2 * kUnits, kUnits}),
               second = Learned({2 * kUnits, kUnits}, false);
  Kernels(Gradients(s_, {ops::Mean(s_, ops::Square(s_, TwoLayers(x, first, second)))}, {x, first, second}));
  EXPECT_EQ(calls_["MatMul"] + calls_["_MatMulWithEpilogue"], 4 * 20 + 4);
}

TEST_F(LoopTest, BatchesOnlyTheIterationsInWhichAProductIsLive) {
  const Output w = Learned({kUnits, kUnits});
  Kernels({Scan(Fed({9, 2, kUnits}), {Fed({2, kUnits})}, [&](const Scope& s, Output step, Output x, const Outputs& h) {
    const Output taken = ops::Cond(
        s, step > 3, [&](const Scope& t) -> Outputs { return {ops::MatMul(t, x, w)}; },
        [&](const Scope&) -> Outputs { return {-x}; })[0];
    return Outputs{ops::Tanh(s, taken + h[0])};
  })});
  EXPECT_EQ(calls_["MatMul"], 1);
}

TEST_F(LoopTest, KeepsInStepWhereTheConditionOrAnEffectNeedsIt) {
  const Output w = Learned({kUnits, kUnits}), x = Fed({2, kUnits});
  const auto cell = [&](const Scope& s, Output step, Output h) { return h + ops::Abs(s, ops::MatMul(s, x * step, w)); };
  Kernels(ops::While(
      s_, {1.0, Fed({2, kUnits})}, [](const Scope& s, const Outputs& v) { return ops::Mean(s, v[1]) < 9; },
      [&](const Scope& s, const Outputs& v) -> Outputs { return {v[0] + 1, cell(s, v[0], v[1])}; }));
  EXPECT_GT(calls_["MatMul"], 3);

  const Variable changing = ops::Variable(s_, Weights({kUnits, kUnits}, -0.1, 0.1));
  Kernels({Scan(Fed({5, 2, kUnits}), {x}, [&](const Scope& s, Output, Output input, const Outputs& h) {
    const Scope after = s.After({ops::AssignAdd(s, changing, w)});
    return Outputs{ops::Tanh(s, ops::MatMul(s, input, ops::Read(after, changing))) + h[0]};
  })});
  EXPECT_EQ(calls_["MatMul"], 5);
}

TEST_F(LoopTest, StillRefusesAStateOfAnotherHeightAndRecovers) {
  const Output x = ops::Placeholder(s_, DType::kFloat, {4, -1, kUnits}),
               h = ops::Placeholder(s_, DType::kFloat, {-1, kUnits});
  const Output w = Learned({2 * kUnits, kUnits});
  const Output y = Scan(x, {h}, [&](const Scope& s, Output, Output input, const Outputs& state) {
    return Outputs{Layer(s, input, state[0], w)};
  });
  Session session(s_.graph());
  session.InitializeVariables();
  const auto run = [&](int64_t height) {
    return session.Run(
        {{x, RandomTensor(DType::kFloat, {4, 3, kUnits})}, {h, RandomTensor(DType::kFloat, {height, kUnits})}}, {y})[0];
  };
  const Tensor before = run(3);
  EXPECT_THAT([&] { run(1); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT(run(3), IsTensor(before, 0));
}

TEST_F(LoopTest, ComputesAnInvariantOnceForEachExecutionOfItsLoop) {
  const Output x = Fed({5});
  const auto inner = [&](const Scope&, Output outer) {
    return Repeat(4, outer, [&](const Scope& s, Output v) { return v * 0.5 + ops::Cumsum(s, outer, 0); });
  };
  Kernels({Repeat(3, x, inner)});
  EXPECT_EQ(calls_["Cumsum"], 3);
  // One that would fail does so only if it is reached.
  Kernels({Repeat(0, x, [&](const Scope& s, Output v) { return v + ops::Gather(s, x, {9, 9, 9, 9, 9}); })});
  Kernels({Repeat(3, x, [&](const Scope& s, Output v) { return v + ops::RandomUniform(s, Dims{5}, {.seed = 1}); })});
  EXPECT_EQ(calls_["RandomUniform"], 3);
}

TEST_F(LoopTest, AVariableThatIsPassedOnUnchangedIsAnInvariant) {
  Kernels(ops::While(
      s_, {0, Fed({5}), Fed({5})}, [](const Scope&, const Outputs& v) { return v[0] < 4; },
      [](const Scope& s, const Outputs& v) -> Outputs { return {v[0] + 1, v[1], v[2] + ops::Cumsum(s, v[1], 0)}; }));
  EXPECT_EQ(calls_["Cumsum"], 1);
}

TEST_F(LoopTest, AViewOfAVariableThatTheLoopWritesIsNoInvariant) {
  const Variable v = ops::Variable(s_, Weights({5}), {.resource = false});
  const Output view = ops::Identity(s_, v), step = Fed({5});
  Kernels({Repeat(3, step, [&](const Scope& s, Output sum) {
    const Operation write = ops::AssignAdd(s.After({sum}), v, step);
    return sum + ops::Cumsum(s.After({write}), view, 0);
  })});
  EXPECT_EQ(calls_["Cumsum"], 3);
}

TEST_F(LoopTest, ALoopSeesAVariableThatAnotherThreadWrites) {
  const Variable go = ops::Variable(s_, {1.0, 1.0}), started = ops::Variable(s_, 0);
  const Output count = ops::While(
      s_.After({ops::Assign(s_, started, 1)}), {0},
      [&](const Scope& s, const Outputs&) { return ops::Sum(s, ops::Read(s, go)) > 0; },
      [](const Scope&, const Outputs& v) -> Outputs { return {v[0] + 1}; })[0];
  Session session(s_.graph());
  session.InitializeVariables();
  const std::jthread stopper([&] {
    while (session.GetVariable(started).scalar<int32_t>() == 0) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    session.SetVariable(go, Tensor::Zeros(DType::kFloat, {2}));
  });
  EXPECT_NO_THROW(session.Run({}, {count}, {}, {.timeout = std::chrono::seconds(60)}));
}

TEST_F(LoopTest, WeightsFromVariablesAreKeptUntilOneIsWritten) {
  for (const bool resource : {true, false}) {
    const Variable w = ops::Variable(s_, Weights({40, 40}), {.resource = resource});
    const Variable filter = ops::Variable(s_, Weights({3, 3, 40, 40}, -0.1, 0.1), {.resource = resource});
    const Output x = Fed({2, 40}), image = Fed({1, 12, 12, 40});
    const Outputs ys = {ops::MatMul(s_, x, w), ops::MatMul(s_, x, ops::Cumsum(s_, w, 0)),
                        ops::Conv2D(s_, image, ops::Reshape(s_, filter, {1, 9, 40, 40})),
                        ops::Conv2D(s_, image, filter),
                        Repeat(2, x, [&](const Scope& s, Output v) { return ops::MatMul(s, v, w) * 0.2; })};
    const Operation step = ops::Group(
        s_, {ops::AssignAdd(s_, w, Weights({40, 40})), ops::AssignSub(s_, filter, Weights({3, 3, 40, 40}, -0.1, 0.1))});
    Session fast(s_.graph()), plain(s_.graph(), {.optimize = false});
    const auto sums_after = [&](const std::function<void(Session&)>& change) {
      change(fast), change(plain);
      RunMetadata metadata;
      const std::vector<Tensor> got = fast.Run(feeds_, ys, {}, {.metadata = &metadata, .profile = true});
      const std::vector<Tensor> wanted = plain.Run(feeds_, ys);
      for (size_t i = 0; i < ys.size(); ++i) EXPECT_THAT(got[i], IsTensor(wanted[i], 1e-4)) << i;
      return std::ranges::count(metadata.node_times, "Cumsum", &RunMetadata::NodeTime::op);
    };
    EXPECT_EQ(sums_after([](Session& session) { session.InitializeVariables(); }), 1);
    EXPECT_EQ(sums_after([](Session&) {}), 0);
    EXPECT_EQ(sums_after([&](Session& session) { session.Run({}, {}, {step}); }), 1);
    EXPECT_EQ(sums_after([&](Session& session) { session.SetVariable(w, RandomTensor(DType::kFloat, {40, 40})); }), 1);
  }
}

TEST_F(LoopTest, AChainOfConvolutionsFollowsItsVariables) {
  const Variable pointwise = ops::Variable(s_, Weights({1, 1, 8, 48})), gain = ops::Variable(s_, Weights({48}));
  const Output wide = ops::Relu(s_, ops::Conv2D(s_, Fed({1, 60, 60, 8}), pointwise) * ops::Exp(s_, gain));
  const Output y = ops::Relu(s_, ops::DepthwiseConv2dNative(s_, wide, Weights({3, 3, 48, 1})));
  EXPECT_THAT(Kernels({y}), Contains("_DepthwiseChain"));
  Session fast(s_.graph()), plain(s_.graph(), {.optimize = false});
  for (uint32_t seed = 0; seed < 3; ++seed) {
    for (Session* session : {&fast, &plain}) {
      session->SetVariable(pointwise, RandomTensor(DType::kFloat, {1, 1, 8, 48}, seed + 1));
      session->SetVariable(gain, RandomTensor(DType::kFloat, {48}, seed + 1));
    }
    EXPECT_THAT(fast.Run(feeds_, {y})[0], IsTensor(plain.Run(feeds_, {y})[0], 1e-4));
  }
}

TEST_F(LoopTest, StagesALoopThatSpansDevices) {
  const Output w = Learned({2 * kUnits, kUnits}), zeros = ops::Zeros(s_, {2, kUnits});
  Kernels(
      {Scan(Fed({6, 2, kUnits}), {zeros, zeros}, [&](const Scope& s, Output, Output x, const Outputs& h) -> Outputs {
        const Output middle = Layer(s, x, h[0], w);
        return {middle, Layer(s.WithDevice("/cpu:1"), middle, h[1], w)};
      })});
}

TEST_F(LoopTest, AVariableThatThePlanWritesIsReadAfresh) {
  for (const bool resource : {true, false}) {
    const Variable w = ops::Variable(s_, Weights({40, 40}), {.resource = resource});
    const Output x = Fed({2, 40}), before = ops::MatMul(s_, x, w);
    const Scope later = s_.After({ops::AssignAdd(s_.After({before}), w, Weights({40, 40}))});
    Kernels({before, ops::MatMul(later, x, ops::Read(later, w))});
  }
}

TEST_F(LoopTest, ScalarArithmeticWrapsAndKeepsNan) {
  const Output big = ops::Placeholder(s_, DType::kInt32), nan = ops::Placeholder(s_, DType::kFloat);
  const Callable run = Session(s_.graph()).Prepare({big, nan}, {big + 1, nan < 1, ops::NotEqual(s_, nan, nan)});
  EXPECT_THAT(run({Tensor::Scalar(INT32_MAX), Tensor::Scalar(NAN)}),
              ElementsAre(IsTensor(Tensor::Scalar(INT32_MIN)), IsTensor(Tensor::Scalar(false)),
                          IsTensor(Tensor::Scalar(true))));
  EXPECT_THAT(run({Tensor::Of<int32_t>({1, 2}), Tensor::Scalar(0.0F)})[0], IsTensor(Tensor::Of<int32_t>({2, 3})));
  EXPECT_THAT(run({Tensor::Scalar(4), Tensor::Scalar(0.0F)})[0], IsTensor(Tensor::Scalar(5)));
}

}  // namespace
}  // namespace sluice
