// Whether a session that may use a GPU does, and what it says when the CPU takes over.
#include "c_api/config.h"
#include "sluice/sluice.h"
#include "tests/gpu/gpu_test.h"

namespace sluice {
namespace {

using ops::Outputs;
using simulated::Fault;

const SessionOptions kAutomatic = {.threads = 2};

class Choice : public SimulatedGpuTest {
 protected:
  void SetUp() override {
    SimulatedGpuTest::SetUp();
    if (gpu) gpu->computes = false;
  }

  Output Layers(Output x, int64_t width) {
    for (int i = 0; i < 3; ++i) x = nn::Dense(s, width, {.activation = ops::Relu})(x);
    return x;
  }

  static bool UsesGpu(Session& session, Output x, const Shape& fed, Output y) {
    return !Parts(session, {{x, Tensor::Zeros(DType::kFloat, fed)}}, {y}).metadata.gpu_work.empty();
  }
};

TEST_F(Choice, ASmallNetNeverStartsCuda) {
  const Output x = ops::Placeholder(s, DType::kFloat, {1, 16}), y = Layers(x, 32);
  Session session(s.graph(), kAutomatic);
  session.InitializeVariables();
  EXPECT_FALSE(UsesGpu(session, x, {1, 16}, y));
  EXPECT_EQ(gpu->surveys, 0);
}

TEST_F(Choice, ALargeNetAndItsVariablesGoToTheCard) {
  const Output x = ops::Placeholder(s, DType::kFloat, {256, 512}), y = Layers(x, 512);
  Session session(s.graph(), kAutomatic);
  session.InitializeVariables();
  EXPECT_GT(gpu->held[0], 3 << 20);
  EXPECT_TRUE(UsesGpu(session, x, {256, 512}, y));
}

TEST_F(Choice, WithAnOpenBatchItGoesByWhatIsFed) {
  const Output x = ops::Placeholder(s, DType::kFloat, {-1, 128}), y = ops::Sum(s, Layers(x, 128));
  Session session(s.graph(), kAutomatic);
  session.InitializeVariables();
  for (const int64_t batch : {1, 4096, 2, 5000}) EXPECT_EQ(UsesGpu(session, x, {batch, 128}, y), batch > 2) << batch;
}

TEST_F(Choice, LittleWorkOnMuchDataStaysOnTheHost) {
  const Output x = ops::Placeholder(s, DType::kFloat, {1 << 20}), y = x * 2;
  Session session(s.graph(), kAutomatic);
  EXPECT_FALSE(UsesGpu(session, x, {1 << 20}, y));
}

TEST_F(Choice, AScalarLoopStaysOnTheHostBesideALargeNet) {
  const Output x = ops::Placeholder(s, DType::kFloat, {256, 512});
  const Outputs last = ops::While(
      s, {ops::Sum(s, Layers(x, 512)) * 0}, [](const Scope&, const Outputs& v) { return v[0] < 100.0F; },
      [](const Scope&, const Outputs& v) { return Outputs{v[0] + 1.0F}; });
  gpu->computes = true;
  Session session(s.graph(), kAutomatic);
  session.InitializeVariables();
  const Parts parts(session, {{x, Tensor::Zeros(DType::kFloat, {256, 512})}}, last);
  EXPECT_THAT(parts.results[0], IsTensor(Tensor::Scalar(100.0F)));
  ExpectWorkOnCard(parts.metadata);
  EXPECT_LE(parts.metadata.gpu_work.begin()->second.waits, 3) << "for a hundred trips";
}

TEST_F(Choice, ADeviceStringOrTheEnvironmentDecidesInstead) {
  const Output x = ops::Placeholder(s, DType::kFloat, {3}), free = ops::Exp(s, x),
               pinned = ops::Exp(s.WithDevice("/gpu:0"), x);
  const auto uses_gpu = [&](Output y) {
    Session session(s.graph(), kAutomatic);
    return UsesGpu(session, x, {3}, y);
  };
  EXPECT_TRUE(uses_gpu(pinned));
  EXPECT_FALSE(uses_gpu(free));
  setenv("SLUICE_DEVICE", "gpu", 1);
  EXPECT_TRUE(uses_gpu(free));
  setenv("SLUICE_DEVICE", "cpu", 1);
  EXPECT_FALSE(uses_gpu(pinned));
  setenv("SLUICE_DEVICE", "cuda", 1);
  EXPECT_THAT([&] { uses_gpu(free); }, ThrowsError(Code::kInvalidArgument, HasSubstr("auto, gpu or cpu")));
}

using Detours = SimulatedGpuTest;

TEST_F(Detours, AreCountedInEachRunAndSaidOnce) {
  const Output x = ops::Placeholder(s, DType::kFloat);
  const Output y = ops::Conv2D(s.WithName("refused"), x, RandomTensor(DType::kFloat, {3, 3, 2, 4}));
  const std::vector<Feed> feeds = {{x, RandomTensor(DType::kFloat, {1, 5, 6, 2})}};
  gpu->fault = Fault::kNoConvolution;
  std::vector<std::string> said;
  SessionOptions options = kOnGpu;
  options.gpu.on_fallback = [&](const std::string& why) { said.push_back(why); };
  Session session(s.graph(), options);
  for (int run = 0; run < 3; ++run) {
    const Parts parts(session, feeds, {y});
    EXPECT_THAT(parts.results[0], IsTensor(Evaluate(y, feeds, kOnCpu)));
    ASSERT_EQ(parts.metadata.detours.size(), 1);
    EXPECT_EQ(parts.metadata.detours[0].calls, 1);
    EXPECT_THAT(parts.metadata.detours[0].why, HasSubstr("cuDNN has no engine"));
    EXPECT_THAT(internal::RunMetadataToProto(parts.metadata, {}), HasSubstr("/_detour"));
  }
  EXPECT_THAT(said, ElementsAre(AllOf(HasSubstr("'refused"), HasSubstr("cuDNN has no engine"))));
}

}  // namespace
}  // namespace sluice
