#include <thread>

#include "sluice/op_registry.h"
#include "sluice/ops.h"
#include "sluice/proto/graph.pb.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::Outputs;
using namespace std::chrono_literals;

Tensor Floats(std::initializer_list<float> values) { return Tensor::Of(values); }

// Each test runs with the optimiser on and off.
class SessionTest : public ::testing::TestWithParam<bool> {
 protected:
  Session Start(SessionOptions options = {}) const {
    options.optimize = GetParam();
    Session session(s.graph(), options);
    session.InitializeVariables();
    return session;
  }
  Tensor Value(Output output, const std::vector<Feed>& feeds = {}) const { return Start().Run(feeds, {output})[0]; }
  Output CountTo(const Input& limit) const {
    return ops::While(
        s, {0}, [&](const Scope& s, const Outputs& v) { return ops::NotEqual(s, v[0], limit); },
        [](const Scope&, const Outputs& v) -> Outputs { return {v[0] + 1}; })[0];
  }

  Scope s;
  Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1});
};
INSTANTIATE_TEST_SUITE_P(Optimizer, SessionTest, ::testing::Bool());

TEST_P(SessionTest, AnyTensorCanBeFedAndWhatMadeItIsThenNotRun) {
  const Output middle = x * 2, size = ops::Const(s, 3), y = ops::Fill(s, ops::Pack(s, {size}), ops::Sum(s, middle));
  EXPECT_THAT(Value(y, {{middle, Floats({1, 2})}, {size, Tensor::Scalar(2)}}), IsTensor(Floats({3, 3})));
}

TEST_P(SessionTest, BadFeedsAreNamedAndTheSessionGoesOn) {
  Session session = Start();
  const Output y = x + 1;
  const auto run = [&](const std::vector<Feed>& feeds) { return [&, feeds] { session.Run(feeds, {y}); }; };
  EXPECT_THAT(run({}), ThrowsError(Code::kInvalidArgument, HasSubstr("placeholder 'x' (float32[?])")));
  EXPECT_THAT(run({{x, Tensor::Of({1})}}), ThrowsError(Code::kInvalidArgument, "'x' takes float32, but was fed int32"));
  EXPECT_THAT(run({{x, Tensor::Scalar(1.F)}}),
              ThrowsError(Code::kInvalidArgument, "'x' takes shape [?], but was fed shape []"));
  EXPECT_THAT(run({{x, Floats({1})}, {x, Floats({1})}}), ThrowsError(Code::kInvalidArgument, HasSubstr("fed twice")));
  EXPECT_THAT([&] { session.Run({}, {ops::Const(Scope(s.graph()), 1), Output()}); },
              ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT(session.Run({{x, Floats({1})}}, {y})[0], IsTensor(Floats({2})));
}

TEST_P(SessionTest, APlanFollowsChangingShapes) {
  Session session = Start();
  const Callable call = session.Prepare({x}, {ops::Concat(s, {x, ops::Reverse(s, x, Dims{0})}, 0)});
  EXPECT_THAT(call({Floats({1, 2})})[0], IsTensor(Floats({1, 2, 2, 1})));
  EXPECT_THAT(call({Floats({5})})[0], IsTensor(Floats({5, 5})));
  EXPECT_THAT([&] { call({}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("prepared for 1 feeds")));
}

TEST_P(SessionTest, FeedsConstantsAndResultsAreNeverWrittenOrShared) {
  std::vector<float> memory(16, 1);
  const Output constant = ops::Const(s, RandomTensor(DType::kFloat, {16}));
  const Variable kept = ops::Variable(s, Tensor::Zeros(DType::kFloat, {16}));
  Session session = Start();
  std::vector<Tensor> results =
      session.Run({{x, Tensor::Borrow(memory, {16})}}, {ops::Identity(s, x), ops::Exp(s, x), constant, constant + x},
                  {ops::Assign(s, kept, x)});
  EXPECT_THAT(memory, ::testing::Each(1));
  memory[0] = 7;
  results[2].mutable_values<float>()[0] = 99;
  EXPECT_EQ(results[0].values<float>()[0], 1);
  EXPECT_EQ(session.GetVariable(kept).values<float>()[0], 1);
  EXPECT_THAT(session.Run({}, {constant})[0], IsTensor(RandomTensor(DType::kFloat, {16}), 0));
}

TEST_P(SessionTest, AResultOutlivesItsSession) {
  const Tensor result = Value(ops::Tile(s, x, Dims{1000}), {{x, Floats({3})}});
  EXPECT_THAT(result.values<float>(), ::testing::Each(3));
}

TEST_P(SessionTest, AReferenceShowsLaterWritesAndAResourceReadDoesNot) {
  for (const bool resource : {false, true}) {
    const Variable v = ops::Variable(s, 1.0, {.resource = resource});
    const Output early = ops::Read(s, v);
    const Output late = ops::Add(s.After({ops::AssignAdd(s.After({early}), v, 10)}), early, 0);
    EXPECT_EQ(Value(late).scalar<float>(), resource ? 1 : 11);
  }
}

TEST_P(SessionTest, AnUnorderedReaderRunsBeforeTheWriter) {
  for (const bool resource : {false, true}) {
    const Variable v = ops::Variable(s, RandomTensor(DType::kFloat, {8}, 1, 2, 2), {.resource = resource});
    const Operation write = ops::AssignAdd(s, v, ops::Ones(s, Dims{8}));
    const Output read = ops::Sum(s, ops::Reshape(s, v, {2, 4}) * ops::Exp(s, x));
    Session session = Start();
    EXPECT_EQ(session.Run({{x, Floats({0})}}, {read}, {write})[0].scalar<float>(), 16);
    EXPECT_EQ(session.GetVariable(v).values<float>()[0], 3);
  }
}

TEST_P(SessionTest, InitializersRunAfterTheVariablesThatTheyRead) {
  const Variable a = ops::Variable(s, 2.0), b = ops::Variable(s, a * 3, {.resource = false}),
                 c = ops::Variable(s, b + a);
  Session session = Start();
  EXPECT_EQ(session.GetVariable(c).scalar<float>(), 8);
  EXPECT_THAT([&] { session.SetVariable(c, Floats({1, 2})); }, ThrowsError(Code::kInvalidArgument, HasSubstr("[2]")));
}

TEST_P(SessionTest, OnlyTheTakenBranchRuns) {
  const Variable calls = ops::Variable(s, 0);
  Output inside;
  const Output y = ops::Cond(
      s, ops::Sum(s, x) > 0,
      [&](const Scope& s) -> Outputs { return {inside = ops::Mul(s.After({ops::AssignAdd(s, calls, 1)}), x, 2)}; },
      [&](const Scope& s) -> Outputs { return {ops::Const(s, {-1.0})}; })[0];
  Session session = Start();
  EXPECT_THAT(session.Run({{x, Floats({-3})}}, {y})[0], IsTensor(Floats({-1})));
  EXPECT_THAT(session.Run({{x, Floats({3})}}, {y})[0], IsTensor(Floats({6})));
  EXPECT_EQ(session.GetVariable(calls).scalar<int32_t>(), 1);
  EXPECT_THAT([&] { session.Run({{x, Floats({-3})}}, {inside}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("wasn't taken")));
}

TEST_P(SessionTest, LoopsNestWithBranchesAndMayRunNoTimes) {
  const Output n = ops::Placeholder(s, DType::kInt32, {});
  Output inside;
  // The sum over i < n of: i counted up to one by one if it is even, and otherwise 100.
  const Output total = ops::While(
      s, {0, 0}, [&](const Scope&, const Outputs& v) { return v[0] < n; },
      [&](const Scope& s, const Outputs& v) -> Outputs {
        inside = ops::Cond(
            s, ops::Equal(s, ops::FloorMod(s, v[0], 2), 0), [&](const Scope&) -> Outputs { return {CountTo(v[0])}; },
            [](const Scope& s) -> Outputs { return {ops::Const(s, 100)}; })[0];
        return {v[0] + 1, v[1] + inside};
      })[1];
  EXPECT_EQ(Value(total, {{n, Tensor::Scalar(5)}}).scalar<int32_t>(), 206);
  EXPECT_EQ(Value(total, {{n, Tensor::Scalar(0)}}).scalar<int32_t>(), 0);
  EXPECT_THAT([&] { Value(inside, {{n, Tensor::Scalar(1)}}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("in the loop")));
}

TEST_P(SessionTest, ALoopWaitsForAControlInputFromOutside) {
  const Variable v = ops::Variable(s, 1, {.resource = false});
  const Operation set = ops::Assign(s, v, 10);
  const Output sum = ops::While(
      s, {0}, [](const Scope&, const Outputs& i) { return i[0] < 25; },
      [&](const Scope& s, const Outputs& i) -> Outputs { return {ops::Add(s.After({set}), i[0], v)}; })[0];
  EXPECT_EQ(Value(sum).scalar<int32_t>(), 30);
}

TEST_P(SessionTest, ATensorArrayCarriesRowsThroughALoop) {
  const auto rows = ops::TensorArray::Unstack(s, x);
  const ops::TensorArray sums(s, DType::kFloat, 0, {.element_shape = {}, .dynamic_size = true});
  const Outputs last = ops::While(
      s, {0, 0.0, sums.flow()}, [&](const Scope& s, const Outputs& v) { return v[0] < rows.Size(s); },
      [&](const Scope& s, const Outputs& v) -> Outputs {
        const Output sum = v[1] + rows.Read(s, v[0]);
        return {v[0] + 1, sum, sums.WithFlow(v[2]).Write(s, v[0], sum).flow()};
      });
  EXPECT_THAT(Value(sums.WithFlow(last[2]).Stack(s), {{x, Floats({1, 2, 3})}}), IsTensor(Floats({1, 3, 6})));
  EXPECT_THAT([&] { Value(rows.Read(s, 5), {{x, Floats({1})}}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("index 5")));
  EXPECT_THAT([&] { Value(sums.Write(s, 0, 1).Write(s, 0, 2).flow()); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("written already")));
}

TEST_P(SessionTest, TheFirstGenerationsOfTensorArrayAndStackRun) {
  const Output array = s.Apply("TensorArray", {2}, {{"dtype", DType::kFloat}});
  const Output flow = s.Apply("TensorArrayUnpack", {array, x, 0});
  const Output stack = s.Apply("Stack", {}, {{"elem_type", DType::kFloat}});
  const Operation push =
      s.Add("StackPush", {stack, s.Apply("TensorArrayRead", {array, 1, flow}, {{"dtype", DType::kFloat}})});
  const Output popped = s.After({push}).Apply("StackPop", {stack}, {{"elem_type", DType::kFloat}});
  EXPECT_EQ(Value(popped, {{x, Floats({4, 5})}}).scalar<float>(), 5);
}

TEST_P(SessionTest, ALoopSpansDevicesThroughSendAndRecv) {
  const Variable w = ops::Variable(s.WithDevice("/device:CPU:2"), 2.0);
  const Output y = ops::While(
      s, {0, x}, [](const Scope&, const Outputs& v) { return v[0] < 3; },
      [&](const Scope& s, const Outputs& v) -> Outputs {
        const Output scaled = ops::Mul(s.WithDevice("/cpu:1"), v[1], ops::Read(s, w));
        return {v[0] + 1, ops::Add(s.WithDevice("CPU:2"), scaled, scaled)};
      })[1];
  RunMetadata metadata;
  Session session = Start({.cpu_devices = 3, .gpu = {.use = GpuOptions::Use::kNever}});
  EXPECT_THAT(session.Run({{x, Floats({1})}}, {y}, {}, {.metadata = &metadata, .partition_graphs = true})[0],
              IsTensor(Floats({64})));

  ASSERT_EQ(metadata.partition_graphs.size(), 3);
  std::map<std::string, int> sends_less_receives;
  for (const auto& [device, bytes] : metadata.partition_graphs) {
    proto::GraphDef part;
    ASSERT_TRUE(part.ParseFromString(bytes));
    for (const proto::NodeDef& node : part.node()) {
      EXPECT_EQ(node.device(), device);
      if (node.op() == "_Send") ++sends_less_receives[node.attr().at("tensor_name").s()];
      if (node.op() == "_Recv") --sends_less_receives[node.attr().at("tensor_name").s()];
    }
  }
  EXPECT_THAT(sends_less_receives, AllOf(Not(::testing::IsEmpty()), ::testing::Each(::testing::Pair(::testing::_, 0))));
}

TEST_P(SessionTest, AMissingDeviceIsAnErrorOnlyWithoutSoftPlacement) {
  const Output y = ops::Neg(s.WithName("y").WithDevice("/job:ps/task:0/gpu:0"), 1.0);
  EXPECT_EQ(Value(y).scalar<float>(), -1);
  EXPECT_THAT([&] { Start({.allow_soft_placement = false}).Run({}, {y}); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("GPU:0"), HasSubstr("allow_soft_placement"))));
}

TEST_P(SessionTest, ATimeoutOrAStopEndsAnEndlessLoop) {
  const Output endless = ops::While(
      s, {1.0}, [](const Scope&, const Outputs& v) { return v[0] > 0; },
      [](const Scope&, const Outputs& v) { return v; })[0];
  Session session = Start();
  EXPECT_THAT([&] { session.Run({}, {endless}, {}, {.timeout = 5ms}); }, ThrowsError(Code::kDeadlineExceeded));
  std::stop_source source;
  const std::jthread stopper([&] { source.request_stop(); });
  EXPECT_THAT([&] { session.Run({}, {endless}, {}, {.stop = source.get_token()}); }, ThrowsError(Code::kCancelled));
  EXPECT_EQ(session.Run({}, {CountTo(4)})[0].scalar<int32_t>(), 4);
}

TEST_P(SessionTest, ARunPastTheMemoryLimitFails) {
  Session session = Start({.memory_limit = 1 << 20});
  const Output total = ops::Sum(s, ops::Tile(s, x, Dims{200000}));
  EXPECT_THAT([&] { session.Run({{x, Floats({1, 1})}}, {total}); },
              ThrowsError(Code::kResourceExhausted, HasSubstr("memory limit")));
  EXPECT_EQ(session.Run({{x, Floats({1})}}, {total})[0].scalar<float>(), 200000);
}

TEST_P(SessionTest, CheckNumericsNamesTheFirstNodeToMakeANaN) {
  const Output y = ops::Sum(s, ops::Log(s.WithName("log"), x));
  EXPECT_THAT([&] { Start().Run({{x, Floats({-1})}}, {y}, {}, {.check_numerics = true}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("'log'")));
}

TEST_P(SessionTest, ThreadsShareASessionWhileTheGraphGrows) {
  const Variable count = ops::Variable(s, 0);
  const Operation increment = ops::AssignAdd(s, count, 1);
  const Output y = ops::Sum(s, ops::Tile(s, x, Dims{1 << 16}));
  Session session = Start({.pool = std::make_shared<ThreadPool>(3)});
  {
    std::vector<std::jthread> threads;
    for (int t = 0; t < 4; ++t) {
      threads.emplace_back([&, value = static_cast<float>(t)] {
        for (int run = 0; run < 100; ++run) {
          ASSERT_EQ(session.Run({{x, Floats({value})}}, {y}, {increment})[0].scalar<float>(), value * (1 << 16));
        }
      });
    }
    for (int i = 0; i < 200; ++i) ASSERT_EQ(session.Run({}, {ops::Const(s, i) + 1})[0].scalar<int32_t>(), i + 1);
  }
  EXPECT_EQ(session.GetVariable(count).scalar<int32_t>(), 400);
}

TEST_P(SessionTest, ALongChainNeedsNoDeepStack) {
  Output y = x;
  const Output one = ops::Const(s, 1.0);
  for (int i = 0; i < 50000; ++i) y = y + one;
  EXPECT_THAT(Value(y, {{x, Floats({0})}}), IsTensor(Floats({50000})));
}

TEST(CustomOp, RunsThroughThePublicInterface) {
  OpRegistry::Global()
      .Define("TestTriple")
      .Input("x: T")
      .Output("y: T")
      .Attr("T: {float, int32}")
      .Attr("extra: int = 0")
      .Shape(UnchangedShape)
      .Cpu([](KernelContext& k) {
        Dispatch<TypeList<float, int32_t>>(k.input(0).dtype(), [&]<typename T>() {
          const std::span<T> y = k.OutputReusing(0, {0}).mutable_values<T>();
          for (size_t i = 0; i < y.size(); ++i)
            y[i] = 3 * k.input(0).values<T>()[i] + static_cast<T>(k.attr<int64_t>("extra"));
        });
      });
  const Scope s;
  EXPECT_THAT(Evaluate(s.Apply("TestTriple", {{1, 2}}, {{"extra", 1}})), IsTensor(Tensor::Of({4, 7})));
  EXPECT_THAT([] { OpRegistry::Global().Define("TestTriple"); }, ThrowsError(Code::kAlreadyExists));
}

}  // namespace
}  // namespace sluice
