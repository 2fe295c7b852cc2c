// What the host hands to a card, and when: graphs, pinned memory and plans.
#include "sluice/sluice.h"
#include "tests/gpu/gpu_test.h"

namespace sluice {
namespace {

using simulated::Fault;

constexpr size_t kMiB = 1 << 20;

class GpuTraining : public GpuTest {
 protected:
  // Takes steps on ever new batches, and returns what the last asked of the card.
  RunMetadata::GpuWork Train(Output x, Output loss, const Shape& batch, int steps) {
    const Operation step = train::Adam(0.01).Minimize(s, loss);
    SessionOptions on_cpu = kOnCpu, on_gpu = kOnGpu;
    on_cpu.seed = on_gpu.seed = 3;
    Session cpu(s.graph(), on_cpu), gpu(s.graph(), on_gpu);
    cpu.InitializeVariables();
    gpu.InitializeVariables();
    RunMetadata metadata;
    for (int i = 0; i < steps; ++i) {
      const std::vector<Feed> feeds = {{x, RandomTensor(DType::kFloat, batch, i)}};
      metadata = {};
      EXPECT_THAT(gpu.Run(feeds, {loss}, {step}, {.metadata = &metadata})[0],
                  IsTensor(cpu.Run(feeds, {loss}, {step})[0], 1e-3));
      ExpectWorkOnCard(metadata);
    }
    return metadata.gpu_work.begin()->second;
  }

  RunMetadata::GpuWork TrainConvolutions() {
    const Output x = ops::Placeholder(s, DType::kFloat, {-1, 6, 6, 2});
    const Output images = nn::BatchNorm(s)(nn::Conv2D(s, 4, {3, 3}, {.use_bias = false})(x), true);
    const Output kept = nn::Dropout(s, nn::Flatten(s, ops::Relu(s, images)), 0.3, true, /*seed=*/1);
    return Train(x, ops::Mean(s, ops::Square(s, nn::Dense(s, 3)(kept))), {4, 6, 6, 2}, 14);
  }
};

TEST_F(GpuTraining, AWarmStepIsOneGraphAndOneWait) {
  const RunMetadata::GpuWork work = TrainConvolutions();
  EXPECT_GT(work.launches, 5);
  EXPECT_EQ(work.submissions, 1);
  EXPECT_EQ(work.waits, 1);
}

TEST_F(GpuTraining, ALoopsTripsAreReplayedToo) {
  const Output x = ops::Placeholder(s, DType::kFloat, {2, 12, 4});
  const RunMetadata::GpuWork work = Train(x, ops::Mean(s, ops::Square(s, nn::LSTM(s, 5)(x).outputs)), {2, 12, 4}, 14);
  EXPECT_GT(work.launches, 24);
  EXPECT_EQ(work.submissions, 1);
  EXPECT_EQ(work.waits, 1);
}

TEST_F(GpuTraining, GraphsCanBeTurnedOff) {
  setenv("SLUICE_GPU_GRAPHS", "0", 1);
  const RunMetadata::GpuWork work = TrainConvolutions();
  unsetenv("SLUICE_GPU_GRAPHS");
  EXPECT_GE(work.submissions, work.launches);
}

class Replays : public SimulatedGpuTest {
 protected:
  // Runs until it is warm, each time against the CPU.
  void RunOften(Output y, const Shape& fed, const SessionOptions& options = kOnGpu) {
    Session session(s.graph(), options);
    for (int i = 0; i < 5; ++i) {
      Tensor value = RandomTensor(DType::kFloat, fed, i);
      value.mutable_values<float>()[0] = NAN;
      const Parts parts(session, {{x, value}}, {y});
      EXPECT_THAT(parts.results[0], IsTensor(Evaluate(y, {{x, value}}, kOnCpu)));
      ExpectWorkOnCard(parts.metadata);
    }
  }

  Output Layers() {
    const auto weights = [&](const Shape& shape) { return ops::Const(s, RandomTensor(DType::kFloat, shape)); };
    const Output images = ops::Relu(s, ops::Conv2D(s, x, weights({1, 1, 8, 8})) + weights({8}));
    return ops::Relu(s, ops::MatMul(s, ops::Reshape(s, images, {-1, 8}), weights({8, 8})) + weights({8}));
  }

  Output x = ops::Placeholder(s, DType::kFloat, {-1, -1, -1, 8});
};

TEST_F(Replays, NothingInACaptureIsRefused) {
  RunOften(Layers(), {1, 3, 3, 8});
  EXPECT_GE(gpu->replays, 2);
  EXPECT_EQ(gpu->refused_in_capture, 0);
}

TEST_F(Replays, WorkThatCannotBeCapturedIsIssuedPieceByPiece) {
  gpu->fault = Fault::kNoCapture;
  RunOften(Layers(), {1, 3, 3, 8});
  EXPECT_EQ(gpu->replays, 0);
}

TEST_F(Replays, AReluThatWouldDropANanIsNotFused) {
  gpu->fault = Fault::kReluDropsNan;
  RunOften(Layers(), {1, 3, 3, 8});
}

TEST_F(Replays, SizesMayChangeBetweenThem) {
  const Output y = Layers();
  Session session(s.graph(), kOnGpu);
  for (int i = 0; i < 24; ++i) {
    const std::vector<Feed> feeds = {{x, RandomTensor(DType::kFloat, {1, 1 + i % 3, 2 + i % 2, 8}, i)}};
    EXPECT_THAT(session.Run(feeds, {y})[0], IsTensor(Evaluate(y, feeds, kOnCpu)));
  }
  EXPECT_GE(gpu->replays, 6);
}

TEST_F(Replays, LargeFetchesLeaveLittlePinned) {
  const Output y = ops::Neg(s, x);
  Session session(s.graph(), kOnGpu);
  const auto run = [&](int64_t rows) { session.Run({{x, Tensor::Zeros(DType::kFloat, {1, rows, 32, 8})}}, {y}); };
  run(40 << 10);
  EXPECT_LT(gpu->pinned, 2 * kMiB);
  run(8 << 10);
  EXPECT_GT(gpu->pinned, 8 * kMiB);
  for (int i = 0; i < 70; ++i) run(1);
  EXPECT_LT(gpu->pinned, 2 * kMiB);
}

}  // namespace
}  // namespace sluice
