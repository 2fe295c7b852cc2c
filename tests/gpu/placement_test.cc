// What goes where, and the copies between.
#include <thread>

#include "sluice/sluice.h"
#include "tests/gpu/gpu_test.h"
#include "tests/ops/run_op.h"

namespace sluice {
namespace {

using namespace op_testing;
using ops::Outputs;

using Placement = GpuTest;
using Copies = SimulatedGpuTest;

TEST_F(Placement, FloatsGoToTheGpuAndShapesStayOnTheHost) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s, x);
  const Output doubled = s.Apply("Shape", {y}) * 2, big = s.Apply("Fill", {doubled, ops::Sum(s, y)});
  const Output slow = s.Apply("Atan", {big}), pinned = ops::Square(s.WithDevice("/cpu:0"), slow);
  Session session(s.graph(), kOnGpu);
  const Parts parts(session, {{x, F({0})}}, {pinned});
  EXPECT_THAT(parts.results[0], IsTensor(F({0.61685f, 0.61685f})));
  for (const Output on_gpu : {y, big}) EXPECT_EQ(parts.DeviceOf(on_gpu), "GPU:0");
  EXPECT_EQ(parts.DeviceOf(doubled), "CPU:0");
  EXPECT_EQ(parts.Count("GPU:0", "Atan") + parts.Count("GPU:0", "Square"), 0);
}

TEST_F(Placement, ColocationOverridesTheDefault) {
  const Variable w = ops::Variable(s.WithDevice("/cpu:0"), F({1, 2}));
  const Output beside = s.ColocatedWith(w.handle).Apply("Softmax", {ops::Read(s, w)}), apart = ops::Exp(s, beside);
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  const Parts parts(session, {}, {apart});
  EXPECT_EQ(parts.DeviceOf(beside), "CPU:0");
  EXPECT_EQ(parts.DeviceOf(apart), "GPU:0");
}

TEST_F(Placement, AMissingGpuIsAnErrorOnlyWithoutSoftPlacement) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s.WithDevice("/gpu:3"), x);
  SessionOptions options = kOnGpu;
  Session soft(s.graph(), options);
  EXPECT_EQ(Parts(soft, {{x, One(0.0f)}}, {y}).DeviceOf(y), "GPU:0");
  options.allow_soft_placement = false;
  EXPECT_THAT([&] { Session(s.graph(), options).Run({{x, One(0.0f)}}, {y}); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("GPU:3"), HasSubstr("device:GPU:0"))));
}

TEST_F(Placement, IsLogged) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s.WithName("y"), x);
  SessionOptions options = kOnGpu;
  options.log_device_placement = true;
  ::testing::internal::CaptureStderr();
  Session(s.graph(), options).Prepare({x}, {y});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("y: (Exp): /job:localhost/replica:0/task:0/device:GPU:0"));
}

TEST_F(Placement, ALoopSpansDevicesAndDeadTensorsCrossACut) {
  const Output start = ops::Placeholder(s, DType::kFloat, {2});
  const Outputs results = ops::While(
      s, {0, start}, [](const Scope&, const Outputs& v) { return v[0] < 6; },
      [](const Scope& body, const Outputs& v) {
        const Outputs next = ops::Cond(
            body, ops::Sum(body, v[1]) > 10.0f,
            [&](const Scope& then) {
              return Outputs{ops::Neg(then, ops::Sqrt(then.WithDevice("/cpu:0"), v[1] * v[1] / 4.0f)) * -1.0f};
            },
            [&](const Scope&) { return Outputs{v[1] * 3.0f}; });
        return Outputs{v[0] + 1, next[0]};
      });
  const Output gradient = Gradients(s, {results[1]}, {start})[0];
  const std::vector<Feed> feeds = {{start, F({1, 2})}};
  const Tensors wanted = Session(s.graph(), kOnCpu).Run(feeds, {results[1], gradient});
  for (const bool optimize : {false, true}) {
    SessionOptions options = kOnGpu;
    options.optimize = optimize;
    Session session(s.graph(), options);
    const Parts parts(session, feeds, {results[1], gradient});
    for (const int i : {0, 1}) EXPECT_THAT(parts.results[i], IsTensor(wanted[i]));
    EXPECT_EQ(parts.Count("CPU:0", "Sqrt"), 1);
    EXPECT_GT(parts.Count("GPU:0", "Merge"), 0);
  }
}

TEST_F(Placement, AnOpWithNoGpuKernelCanStillWriteAVariableThere) {
  for (const bool resource : {false, true}) {
    const Variable w = ops::Variable(s, F({1, 2, 3}), {.resource = resource});
    // No GPU kernel takes indices of this type.
    const Tensor index = Tensor::Of<int16_t>({2});
    const Operation write = s.Add(resource ? "ResourceScatterAdd" : "ScatterAdd", {w.handle, index, F({10})});
    const Output doubled = ops::Read(s.After({write}), w) * 2.0f;
    Session session(s.graph(), kOnGpu);
    session.SetVariable(w, F({4, 5, 6}));
    const Parts parts(session, {}, {doubled});
    EXPECT_EQ(parts.DeviceOf(w.handle), "GPU:0");
    EXPECT_THAT(parts.results[0], IsTensor(F({8, 10, 32})));
    EXPECT_THAT(session.GetVariable(w), IsTensor(F({4, 5, 16})));
  }
}

TEST_F(Placement, AStepMayJoinVariablesThatEarlierRunsPutApart) {
  const Variable w = ops::Variable(s, F({1, 2})), slot = ops::Variable(s.WithDevice("/cpu:0"), F({0, 0}));
  const Operation step = s.Add("ResourceApplyMomentum", {w.handle, slot.handle, 1.0f, F({1, 1}), 0.5f});
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  for (int i = 0; i < 2; ++i) session.Run({}, {}, {step});
  EXPECT_THAT(session.GetVariable(w), IsTensor(F({-1.5, -0.5})));
  EXPECT_THAT(session.GetVariable(slot), IsTensor(F({1.5, 1.5})));
}

TEST_F(Placement, TrainingGivesTheCpusLossesUnderEachAggregation) {
  for (const Aggregation aggregation : {Aggregation::kAddN, Aggregation::kTree, Aggregation::kAccumulateN}) {
    const Scope s;
    const Output ids = ops::Const(s, RandomTensor(DType::kInt32, {4, 6}, 1, 0, 9));
    const Output images =
        nn::Conv2D(s, 3, {3, 3}, {.strides = {2, 1}})(ops::ExpandDims(s, nn::Embedding(s, 9, 8)(ids), -1));
    const Output steps = ops::Reshape(s, nn::BatchNorm(s)(images, true), {4, 3, 24});
    const Output logits = nn::Dense(s, 5)(nn::GRU(s, 7)(steps).state[0]);
    const Output loss = ops::Mean(s, nn::SparseCrossEntropy(s, logits, I({0, 4, 2, 2})));
    const Operation step = train::Momentum(0.1).Minimize(s, loss, {.aggregation = aggregation});
    SessionOptions on_cpu = kOnCpu, on_gpu = kOnGpu;
    on_cpu.seed = on_gpu.seed = 3;
    Session cpu(s.graph(), on_cpu), gpu(s.graph(), on_gpu);
    cpu.InitializeVariables();
    gpu.InitializeVariables();
    for (int i = 0; i < 4; ++i)
      EXPECT_THAT(gpu.Run({}, {loss}, {step})[0], IsTensor(cpu.Run({}, {loss}, {step})[0], 1e-3));
    const Parts parts(gpu, {}, {loss}, {step});
    ExpectWorkOnCard(parts.metadata);
    for (const char* op :
         {"MatMul", "Conv2DBackpropFilter", "TensorArrayV3", "ResourceApplyMomentum", "_ElementProgram"}) {
      EXPECT_EQ(parts.Count("CPU:0", op), 0) << op;
      EXPECT_GT(parts.Count("GPU:0", op), 0) << op;
    }
  }
}

TEST_F(Placement, ThreadsShareASession) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Sum(s, ops::MatMul(s, x, Iota({40, 40})));
  Session session(s.graph(), kOnGpu);
  std::vector<std::jthread> threads;
  for (int t = 1; t <= 4; ++t) {
    threads.emplace_back([&, t] {
      Tensor row = Tensor::Zeros(DType::kFloat, {1, 40});
      row.mutable_values<float>()[0] = t;
      for (int i = 0; i < 50; ++i) EXPECT_THAT(session.Run({{x, row}}, {y})[0], IsTensor(One(780.0f * t)));
    });
  }
}

TEST_F(Copies, ATensorCrossesOnceAndTheHostWaitsOnce) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s, x) + ops::Sin(s, x) * x;
  const Scope cpu = s.WithDevice("/cpu:0");
  Session session(s.graph(), kOnGpu);
  const Callable run = session.Prepare({x}, {y, ops::Neg(cpu, y), ops::Abs(cpu, y)});
  const simulated::Controls before = *gpu;
  EXPECT_THAT(run({F({0, 0})})[1], IsTensor(F({-1, -1})));
  EXPECT_EQ(gpu->uploads - before.uploads, 1);
  EXPECT_EQ(gpu->downloads - before.downloads, 1);
  EXPECT_EQ(gpu->waits - before.waits, 1);
}

TEST_F(Copies, ACountedLoopNeverWaits) {
  const Output x = ops::Placeholder(s, DType::kFloat, {2, 30, 4});
  const Output loss = ops::Sum(s, nn::LSTM(s, 5)(x).outputs);
  const Operation step = train::Adam(0.1).Minimize(s, loss);
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  const Callable run = session.Prepare({x}, {}, {step});
  run({Iota({2, 30, 4})});
  const simulated::Controls before = *gpu;
  run({Iota({2, 30, 4})});
  EXPECT_EQ(gpu->downloads, before.downloads);
  EXPECT_LT(gpu->uploads - before.uploads, 10);
  EXPECT_EQ(gpu->waits - before.waits, 1);
  EXPECT_EQ(gpu->allocations, before.allocations);
}

TEST_F(Copies, TensorsTooLargeToStageArriveWhole) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Neg(s, ops::Neg(s, x));
  const Tensor value = Iota({4500, 1001});
  EXPECT_THAT(Session(s.graph(), kOnGpu).Run({{x, value}}, {y})[0], IsTensor(value));
}

TEST_F(Copies, GoStraightFromCardToCard) {
  gpu->cards = 2;
  const Output x = ops::Placeholder(s, DType::kFloat, {3});
  const Outputs results = ops::While(
      s, {0, x}, [](const Scope&, const Outputs& v) { return v[0] < 5; },
      [](const Scope& body, const Outputs& v) {
        return Outputs{v[0] + 1,
                       ops::Add(body.WithDevice("/gpu:0"), ops::Add(body.WithDevice("/gpu:1"), v[1], v[1]), 1.0f)};
      });
  Session session(s.graph());
  EXPECT_EQ(session.devices().size(), 3);
  EXPECT_THAT(session.Run({{x, F({0, 1, 2})}}, {results[1]})[0], IsTensor(F({31, 63, 95})));
  EXPECT_EQ(gpu->peer_copies, 10);
  EXPECT_EQ(gpu->downloads, 1);
}

TEST_F(Copies, ConvolutionsArePlannedOnceInALayoutThatCudnnTakes) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Conv2D(s, x, RandomTensor(DType::kFloat, {3, 3, 2, 4}));
  const std::vector<Feed> feeds = {{x, RandomTensor(DType::kFloat, {1, 5, 6, 2})}};
  const Tensor wanted = Evaluate(y, feeds, kOnCpu);
  SessionOptions as_written = kOnGpu;
  as_written.optimize = false;
  using enum simulated::Fault;
  for (const auto& [fault, searches] : {std::pair(kNone, 1), {kNoChannelsLast, 2}}) {
    *gpu = {.fault = fault};
    Session session(s.graph(), as_written);
    for (int i = 0; i < 2; ++i) EXPECT_THAT(session.Run(feeds, {y})[0], IsTensor(wanted));
    EXPECT_EQ(gpu->algorithm_searches, searches);
    EXPECT_EQ(gpu->downloads, 2);
  }
}

TEST_F(Copies, Tf32IsUsedOnlyOnRequest) {
  const Output x = ops::Placeholder(s, DType::kFloat);
  const Output y = ops::Conv2D(s, ops::Reshape(s, ops::MatMul(s, x, x), {1, 2, 2, 1}), Iota({1, 1, 1, 2}));
  SessionOptions options = kOnGpu;
  for (const bool allowed : {false, true}) {
    options.gpu.allow_tf32 = allowed;
    Evaluate(y, {{x, Iota({2, 2})}}, options);
    EXPECT_EQ(gpu->tf32_calls, allowed ? 2 : 0);
  }
  setenv("SLUICE_TF32", "1", 1);
  Evaluate(y, {{x, Iota({2, 2})}}, kOnGpu);
  EXPECT_EQ(gpu->tf32_calls, 4);
}

}  // namespace
}  // namespace sluice
