// What a process does once, or only at its end: the self-check, compiling kernels, forking and exiting.
#include <filesystem>

#include "sluice/sluice.h"
#include "tests/cli/command.h"
#include "tests/gpu/gpu_test.h"

namespace sluice {
namespace {

using simulated::Fault;
using ::testing::ExitedWithCode;

class GpuProcessDeathTest : public GpuTest {
 protected:
  float Run(Session& session) const { return session.Run({{x, Tensor::Of({0.0F, 0.0F})}}, {y})[0].scalar<float>(); }

  Output x = ops::Placeholder(s, DType::kFloat),
         y = ops::Sum(s, ops::Exp(s, x) * ops::Read(s, ops::Variable(s, Tensor::Of({1.0F, 2.0F}))));
};

TEST_F(GpuProcessDeathTest, AGlobalSessionOutlivesCuda) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [&] {
    static std::optional<Session> global;  // Made before CUDA starts, and so destroyed after it has shut down.
    global.emplace(s.graph(), kOnGpu).InitializeVariables();
    std::filesystem::remove_all(cache.path());
    std::exit(Run(*global) == 3 ? 0 : 1);
  };
  EXPECT_EXIT(program(), ExitedWithCode(0), "");
}

TEST_F(GpuProcessDeathTest, AForkedChildIsToldWhatToDo) {
  GTEST_FLAG_SET(death_test_style, "fast");
  std::optional<Session> session(std::in_place, s.graph(), kOnGpu);
  session->InitializeVariables();
  const auto child = [&] {
    const auto names_the_fork = ThrowsError(Code::kFailedPrecondition, HasSubstr("Load the model after forking"));
    const bool refuses =
        names_the_fork.Matches([&] { Run(*session); }) && names_the_fork.Matches([&] { Session(s.graph(), kOnGpu); });
    session.reset();
    Session on_cpu(s.graph(), {.gpu = {.cards = {0}}});
    on_cpu.InitializeVariables();
    _exit(refuses && Run(on_cpu) == 3 ? 0 : 1);
  };
  EXPECT_EXIT(child(), ExitedWithCode(0), "using the CPU.*forked");
  EXPECT_EQ(Run(*session), 3);
}

class GpuCommand : public CommandTest {
 protected:
  void SetUp() override {
    if (std::getenv("SLUICE_TEST_REAL_GPU")) GTEST_SKIP() << "needs the simulated GPU";
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "SLUICE_DEVICE"}) unsetenv(name);
    setenv("SLUICE_GPU_MODULE", SLUICE_SIMULATED_GPU, 1);
    setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
    const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat);
    s.WithName("y").Apply("Atan", {ops::Exp(s.WithName("e").WithDevice("/gpu:0"), x)});
    WriteGraph("model.pb");
  }
  void TearDown() override {
    for (const char* name : {"SLUICE_SIMULATED_FAULT", "SLUICE_GPU_COMPILE", "LD_PRELOAD"}) unsetenv(name);
  }
  static void Inject(Fault fault) { setenv("SLUICE_SIMULATED_FAULT", StrCat(static_cast<int>(fault)).c_str(), 1); }

  std::vector<std::filesystem::path> Cached(std::string_view kind) const {
    std::error_code none;
    return {std::filesystem::directory_iterator(folder / StrCat("cache/sluice/", kind), none), {}};
  }
};

TEST_F(GpuCommand, InspectShowsThePartsAndTheCopies) {
  const nlohmann::json report = Succeeds("inspect model.pb --json --device gpu").json();
  EXPECT_EQ(report["parts"]["GPU:0"]["float_ops"], nlohmann::json({{"Exp", 1}}));
  EXPECT_EQ(report["parts"]["CPU:0"]["float_ops"], nlohmann::json({{"Atan", 1}}));
  EXPECT_EQ(report["copies"].size(), 2);
  EXPECT_THAT(Succeeds("inspect model.pb --fetch e").out, HasSubstr("GPU:0 to host"));
}

TEST_F(GpuCommand, AutoCarriesOnAndGpuFails) {
  EXPECT_EQ(Succeeds("run model.pb --feed x=0 --device gpu:0").err, "");
  EXPECT_THAT(Fails("run model.pb --feed x=0 --device gpu:1"), HasSubstr("no GPU 1"));
  Fails("run model.pb --feed x=0 --device gpu:1x", 2);
  Inject(Fault::kOldDriver);
  const std::string said = Succeeds("run model.pb --feed x=0").err;
  EXPECT_THAT(said, AllOf(HasSubstr("using the CPU"), HasSubstr("too old")));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_THAT(Fails("run model.pb --feed x=0 --device gpu"), HasSubstr("too old"));
  EXPECT_EQ(Succeeds("run model.pb --feed x=0 --device cpu").err, "");
}

TEST_F(GpuCommand, DoctorGivesTheCause) {
  const nlohmann::json healthy = Succeeds("doctor --json").json();
  EXPECT_TRUE(healthy["gpus"][0]["problem"].is_null());
  EXPECT_EQ(healthy["versions"]["cuDNN"], "9.19");
  Inject(Fault::kNoCodeForCard);
  EXPECT_THAT(Succeeds("doctor").out, HasSubstr("has no code for GPU 0"));
  Inject(Fault::kDnnOfOtherCuda);
  EXPECT_THAT(Succeeds("doctor").out, HasSubstr("the wrong cuDNN is installed"));
  setenv("LD_PRELOAD", SLUICE_ABSENT_CUDNN, 1);
  EXPECT_THAT(Succeeds("doctor").out,
              AllOf(HasSubstr("another framework in this process"), HasSubstr("libcudnn.so.99")));
}

TEST_F(GpuCommand, ACardThatFailsItsSelfCheckIsNotUsed) {
  const std::string wanted = Succeeds("run model.pb --feed x=0 --device cpu").out;
  for (const auto& [fault, cause] :
       {std::pair(Fault::kWrongProducts, "a matrix product came out wrong"), {Fault::kConvolutionFails, "cuDNN"}}) {
    Inject(fault);
    const Outcome outcome = Succeeds("run model.pb --feed x=0");
    EXPECT_EQ(outcome.out, wanted);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("using the CPU"), HasSubstr("failed its self-check"), HasSubstr(cause)));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1);
    EXPECT_THAT(Fails("run model.pb --feed x=0 --device gpu"), HasSubstr("failed its self-check"));
    EXPECT_THAT(Succeeds("doctor").out, HasSubstr("failed its self-check"));
    EXPECT_TRUE(Cached("cards").empty());
  }
}

TEST_F(GpuCommand, OnlyAWholePassIsRemembered) {
  Inject(Fault::kNoConvolution);
  Succeeds("run model.pb --feed x=0 --device gpu");
  EXPECT_TRUE(Cached("cards").empty());
  Inject(Fault::kNone);
  Succeeds("run model.pb --feed x=0 --device gpu");
  ASSERT_EQ(Cached("cards").size(), 1);

  const std::filesystem::path pass = Cached("cards")[0];
  const uintmax_t size = std::filesystem::file_size(pass);
  std::filesystem::resize_file(pass, size - 1);
  Succeeds("run model.pb --feed x=0 --device gpu");
  EXPECT_EQ(std::filesystem::file_size(pass), size) << "a damaged record is no pass";
  const auto written = std::filesystem::last_write_time(pass) - std::chrono::hours(1);
  std::filesystem::last_write_time(pass, written);
  Succeeds("run model.pb --feed x=0 --device gpu");
  EXPECT_EQ(std::filesystem::last_write_time(pass), written);

  Succeeds("run model.pb --feed x=0 --device gpu --tf32");
  EXPECT_EQ(Cached("cards").size(), 2);
  Inject(Fault::kWrongProducts);  // That card has another name.
  EXPECT_THAT(Fails("run model.pb --feed x=0 --device gpu"), HasSubstr("self-check"));
}

#ifdef SLUICE_PTX_GPU
class GeneratedKernels : public GpuCommand {
 protected:
  void SetUp() override {
    GpuCommand::SetUp();
    if (IsSkipped()) return;
    setenv("SLUICE_GPU_MODULE", SLUICE_PTX_GPU, 1);
    setenv("SLUICE_GPU_COMPILE", "never", 1);
    wanted = Run().out;
    setenv("SLUICE_GPU_COMPILE", "always", 1);
  }
  Outcome Run() { return Succeeds("run model.pb --feed x=[1,2] --device gpu"); }

  std::string wanted;
};

TEST_F(GeneratedKernels, AreKeptOnDiskAndMadeAgainIfDamaged) {
  EXPECT_TRUE(Cached("kernels").empty());
  EXPECT_EQ(Run().out, wanted);
  ASSERT_EQ(Cached("kernels").size(), 1);
  const std::filesystem::path kernel = Cached("kernels")[0];
  const uintmax_t size = std::filesystem::file_size(kernel);
  std::filesystem::resize_file(kernel, size / 2);
  const Outcome outcome = Run();
  EXPECT_EQ(outcome.out, wanted);
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(std::filesystem::file_size(kernel), size);
}

TEST_F(GeneratedKernels, OneThatIsWrongGivesWayToTheBuiltInOne) {
  Inject(Fault::kWrongGenerated);
  EXPECT_THAT(Fails("run model.pb --feed x=[1,2] --device gpu"), HasSubstr("gave other results than it should"));
  unsetenv("SLUICE_GPU_COMPILE");
  std::string rows = "x\n";
  for (int i = 0; i < 20; ++i) rows += StrCat(i, '\n');
  Write("rows.csv", rows);
  const std::string line = "run model.pb --data rows.csv --batch 1 --fetch e --device gpu";
  const Outcome outcome = Succeeds(line);
  EXPECT_THAT(outcome.err, HasSubstr("A slower, built-in kernel takes its place"));
  Inject(Fault::kNone);
  EXPECT_EQ(outcome.out, Succeeds(line).out);
}
#endif

}  // namespace
}  // namespace sluice
