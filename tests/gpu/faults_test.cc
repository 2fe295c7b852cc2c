// Memory, and each reason that a GPU can't be used.
#include <cstring>

#include "c_api/config.h"
#include "sluice/sluice.h"
#include "tests/gpu/gpu_test.h"
#include "tests/ops/run_op.h"

namespace sluice {
namespace {

using namespace op_testing;
using simulated::Fault;

constexpr size_t kMiB = 1 << 20;

class GpuMemory : public SimulatedGpuTest {
 protected:
  // A run that holds a tensor of so many MiB.
  Tensor Use(Session& session, int mebibytes) { return session.Run({{size_, I({mebibytes << 18})}}, {total_})[0]; }

 private:
  Output size_ = ops::Placeholder(s, DType::kInt32, {1});
  Output total_ = ops::Max(s, s.WithName("big").Apply("Fill", {size_, 2.0f}));
};

TEST_F(GpuMemory, GrowsOnDemandAndIsReused) {
  Session session(s.graph(), kOnGpu), neighbour(s.graph(), kOnGpu);
  EXPECT_EQ(gpu->held[0], 0);
  Use(session, 20);
  const size_t held = gpu->held[0];
  EXPECT_THAT(held, AllOf(::testing::Ge(20 * kMiB), ::testing::Le(32 * kMiB)));
  for (const int size : {3, 20, 11}) Use(session, size);
  EXPECT_EQ(gpu->held[0], held);
  EXPECT_THAT(Use(neighbour, 20), IsTensor(One(2.0f)));
}

TEST_F(GpuMemory, SpareSegmentsAreTradedForALargerOne) {
  gpu->bytes_a_card = 64 * kMiB;
  Session session(s.graph(), kOnGpu);
  for (const int size : {20, 30, 56}) EXPECT_THAT(Use(session, size), IsTensor(One(2.0f)));
}

TEST_F(GpuMemory, RunningShortSaysWhoHoldsWhatAndTheSessionSurvives) {
  gpu->bytes_a_card = 100 * kMiB;
  gpu->held_by_others[0] = 60 * kMiB;
  ops::Variable(s.WithName("weights"), Tensor::Zeros(DType::kFloat, {3 << 18}));
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  EXPECT_THAT([&] { Use(session, 50); },
              ThrowsError(Code::kResourceExhausted,
                          AllOf(HasSubstr("'big'"), HasSubstr("tensor of 50.0 MiB"), HasSubstr("tensors use 3.0 MiB"),
                                HasSubstr("itself hold 60.0 MiB"), HasSubstr("variable 'weights' (3.0 MiB)"))));
  EXPECT_THAT(Use(session, 20), IsTensor(One(2.0f)));
}

TEST_F(GpuMemory, HonoursTheConfigsFractionGrowthAndCards) {
  gpu->cards = 3;
  gpu->bytes_a_card = 100 * kMiB;
  proto::ConfigProto config;
  config.mutable_gpu_options()->set_per_process_gpu_memory_fraction(0.25);
  config.mutable_gpu_options()->set_visible_device_list("2, 0");
  setenv("SLUICE_DEVICE", "gpu", 1);
  for (const bool grows : {true, false}) {
    config.mutable_gpu_options()->set_allow_growth(grows);
    Session session(s.graph(), internal::SessionOptionsFromProto(config.SerializeAsString()));
    EXPECT_EQ(session.devices().size(), 3);
    EXPECT_EQ(gpu->held[2], grows ? 0 : 25 * kMiB);
    Use(session, 10);
    EXPECT_THAT([&] { Use(session, 30); }, ThrowsError(Code::kResourceExhausted, HasSubstr("limits it to 25.0 MiB")));
    EXPECT_EQ(gpu->held[0] + gpu->held[1], 0);
  }
  config.mutable_gpu_options()->set_visible_device_list("3");
  EXPECT_THAT([&] { Session(s.graph(), internal::SessionOptionsFromProto(config.SerializeAsString())); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("no GPU 3")));
  (*config.mutable_device_count())["GPU"] = 0;
  EXPECT_EQ(Session(s.graph(), internal::SessionOptionsFromProto(config.SerializeAsString())).devices().size(), 1);
}

TEST_F(GpuMemory, TheFreestCardIsTheDefault) {
  for (const Fault fault : {Fault::kNone, Fault::kNoManagementLibrary}) {
    *gpu = {.cards = 3, .held_by_others = {size_t{8} << 30, 100 * kMiB, 200 * kMiB}, .fault = fault};
    Session session(s.graph(), {.gpu = {.use = GpuOptions::Use::kRequired}});
    Use(session, 1);
    EXPECT_GT(gpu->held[1], 0);
    EXPECT_EQ(gpu->held[0] + gpu->held[2], 0);
  }
}

TEST_F(GpuMemory, ARunHasItsOwnPeakAndLimit) {
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s, x);
  SessionOptions options = kOnGpu;
  options.memory_limit = 5000;
  Session session(s.graph(), options);
  RunMetadata metadata;
  session.Run({{x, Iota({1000})}}, {y}, {}, {.metadata = &metadata});
  EXPECT_EQ(metadata.peak_bytes.at(session.devices()[1]), 4000);
  EXPECT_THAT([&] { session.Run({{x, Iota({2000})}}, {y}); },
              ThrowsError(Code::kResourceExhausted, HasSubstr("memory limit")));
}

TEST_F(GpuMemory, EachAllocationOfAStepMayFail) {
  setenv("SLUICE_GPU_POOL", "0", 1);
  const Output ids = ops::Placeholder(s, DType::kInt32, {2, 3});
  const Output images = nn::Conv2D(s, 2, {2, 2})(ops::ExpandDims(s, nn::Embedding(s, 5, 4)(ids), -1));
  const Output loss = ops::Mean(s, nn::GRU(s, 3)(ops::Reshape(s, images, {2, 3, 8})).outputs);
  const Operation step = train::GradientDescent(0.0).Minimize(s, loss, {.aggregation = Aggregation::kAccumulateN});
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  const auto run = [&] { return session.Run({{ids, I({0, 1, 4, 4, 2, 0}, {2, 3})}}, {loss}, {step})[0]; };
  const Tensor wanted = run();
  const size_t at_rest = gpu->held[0];
  const int64_t first = gpu->allocations;
  run();
  const int64_t count = gpu->allocations - first;
  int failures = 0;
  for (int64_t i = 0; i < count; ++i) {
    gpu->failing_allocation = gpu->allocations + i;
    try {
      EXPECT_THAT(run(), IsTensor(wanted));  // It was a workspace, and another algorithm served.
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Code::kResourceExhausted) << error.what();
      ++failures;
    }
    ASSERT_EQ(gpu->held[0], at_rest) << i;
  }
  EXPECT_GE(failures, count - 3);
  gpu->failing_allocation = -1;
  EXPECT_THAT(run(), IsTensor(wanted));
}

class GpuFaults : public SimulatedGpuTest {
 protected:
  // A session that requires a GPU fails with these words. One that doesn't is told them once, and uses the CPU.
  void ExpectCause(const ::testing::Matcher<std::string>& words, Code code = Code::kFailedPrecondition) {
    EXPECT_THAT([&] { Session(s.graph(), kOnGpu); }, ThrowsError(code, words));
    std::vector<std::string> said;
    Session session(s.graph(), {.gpu = {.on_fallback = [&](const std::string& why) { said.push_back(why); }}});
    EXPECT_THAT(session.Run({{x, One(0.0f)}}, {y})[0], IsTensor(One(1.0f)));
    EXPECT_THAT(said, ElementsAre(words));
    EXPECT_EQ(session.devices().size(), 1);
    EXPECT_EQ(said.size(), 1);
  }

  Output x = ops::Placeholder(s, DType::kFloat), y = ops::Exp(s.WithDevice("/gpu:0"), x);
};

TEST_F(GpuFaults, EachHasItsOwnCauseAndRemedy) {
  const std::tuple<Fault, const char*, const char*> faults[] = {
      {Fault::kOldDriver, "driver is too old: it runs CUDA 11.4", "Update the driver"},
      {Fault::kNoDriver, "libcuda.so.1, is missing", "Install driver"},
      {Fault::kExclusiveMode, "exclusive mode", "nvidia-smi -c DEFAULT"},
      {Fault::kNoCodeForCard, "no code for GPU 0", "-DCMAKE_CUDA_ARCHITECTURES=61 and CUDA 12"},
      {Fault::kDnnOfOtherCuda, "cuDNN 9.19 for CUDA 12", "for CUDA 13"},
      {Fault::kDnnDroppedCard, "cuDNN 9.19 has no code", "9.10 or older"}};
  for (const auto& [fault, cause, remedy] : faults) {
    gpu->fault = fault;
    ExpectCause(AllOf(HasSubstr(cause), HasSubstr(remedy)));
  }
  *gpu = {.cards = 0};
  ExpectCause(HasSubstr("finds no GPU"));
}

TEST_F(GpuFaults, AnotherProcessHoldsTheMemory) {
  for (const size_t left : {size_t{0}, 2 * kMiB}) {  // Too little for CUDA to start, and then for cuDNN.
    gpu->held_by_others[0] = gpu->bytes_a_card - left;
    ExpectCause(AllOf(HasSubstr("other processes hold 8.0 GiB"), HasSubstr("nvidia-smi")), Code::kResourceExhausted);
  }
}

TEST_F(GpuFaults, TheModuleOrCudnnIsMissing) {
  setenv("SLUICE_GPU_MODULE", SLUICE_MODULE_WITHOUT_CUDNN, 1);
  ExpectCause(AllOf(HasSubstr("cuDNN is missing: libcudnn.so.99"), HasSubstr("LD_LIBRARY_PATH")));
  setenv("SLUICE_GPU_MODULE", "/nowhere/libsluice_cuda.so", 1);
  ExpectCause(HasSubstr("built without GPU support"));
  setenv("SLUICE_GPU_MODULE", "libm.so.6", 1);
  ExpectCause(HasSubstr("not from this release"));
}

TEST_F(GpuFaults, CudaStartsOnlyWhenItIsNeeded) {
  const auto never_told = [](const std::string& why) { ADD_FAILURE() << why; };
  Evaluate(y, {{x, One(0.0f)}}, kOnCpu);
  for (const char* hidden : {"", "-1"}) {
    setenv("CUDA_VISIBLE_DEVICES", hidden, 1);
    Evaluate(y, {{x, One(0.0f)}}, {.gpu = {.on_fallback = never_told}});
    EXPECT_THAT([&] { Session(s.graph(), kOnGpu); },
                ThrowsError(Code::kFailedPrecondition, HasSubstr("CUDA_VISIBLE_DEVICES")));
  }
  unsetenv("CUDA_VISIBLE_DEVICES");
  const Scope plain;
  const Output n = ops::Placeholder(plain, DType::kInt32), f = ops::Placeholder(plain, DType::kFloat);
  const Output sum = n + 1, pinned = ops::Exp(plain.WithDevice("/cpu:0"), f);
  Session session(plain.graph());
  session.Run({{n, One(1)}, {f, One(1.0f)}}, {sum, pinned});
  EXPECT_EQ(gpu->surveys, 0);
  session.Run({{f, One(1.0f)}}, {ops::Exp(plain.WithDevice("/gpu:0"), f)});
  EXPECT_EQ(gpu->surveys, 1);
  EXPECT_GT(gpu->launches, 0);
}

}  // namespace
}  // namespace sluice
