// What a session does across runs: it shares plans, and gives memory back.
#include <unistd.h>

#include <fstream>

#include "sluice/op_registry.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "tests/support/sanitized.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

const GpuOptions kNoGpu = {.use = GpuOptions::Use::kNever};

int64_t ResidentMebibytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE) >> 20;
}

TEST(Requests, ShareAPlanWhateverTheirOrder) {
  auto prepared = std::make_shared<int>(0);
  OpRegistry::Global().Define("CountsItsPlans").Input("x: float").Output("y: float").Cpu([prepared](PrepareContext&) {
    ++*prepared;
    return [](KernelContext& k) { k.set_output(0, k.input(0)); };
  });
  const Scope s;
  const Output a = ops::Placeholder(s, DType::kFloat), b = ops::Placeholder(s, DType::kFloat);
  const Output difference = s.Apply("CountsItsPlans", {a - b}), ratio = a / b;
  const Tensor six = Tensor::Scalar(6.0F), two = Tensor::Scalar(2.0F);
  const auto four = IsTensor(Tensor::Scalar(4.0F)), three = IsTensor(Tensor::Scalar(3.0F));
  Session session(s.graph());
  EXPECT_THAT(session.Run({{a, six}, {b, two}}, {difference, ratio}), ElementsAre(four, three));
  EXPECT_THAT(session.Run({{b, two}, {a, six}}, {ratio, difference}), ElementsAre(three, four));
  EXPECT_EQ(*prepared, 1);
}

TEST(Requests, WidenCompactWeightsWhenTheyArePlanned) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {1, 1024});
  const Tensor stored = RandomTensor(DType::kFloat, {1024, 1024}, 1, -100, 100).Cast(DType::kInt8);
  const Output y = ops::MatMul(s, x, (ops::Cast(s, stored, DType::kFloat) - 3) * 0.01F);
  RunMetadata metadata;
  Session(s.graph(), {.gpu = kNoGpu})
      .Run({{x, RandomTensor(DType::kFloat, {1, 1024})}}, {y}, {}, {.metadata = &metadata, .profile = true});
  EXPECT_THAT(metadata.node_times, ElementsAre(::testing::Field(&RunMetadata::NodeTime::op, "MatMul")));
}

TEST(Requests, ProfileAFusedNodesPartsAndArithmetic) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {3, 5});
  const Output product = ops::MatMul(s.WithName("product"), x, RandomTensor(DType::kFloat, {5, 7}));
  const Output y = ops::Add(s.WithName("biased"), product, RandomTensor(DType::kFloat, {7}));
  RunMetadata metadata;
  Session(s.graph(), {.gpu = kNoGpu})
      .Run({{x, RandomTensor(DType::kFloat, {3, 5})}}, {y}, {}, {.metadata = &metadata, .profile = true});
  ASSERT_EQ(metadata.node_times.size(), 1);
  EXPECT_THAT(metadata.node_times[0].parts, ::testing::UnorderedElementsAre("product", "biased"));
  EXPECT_EQ(metadata.node_times[0].multiply_adds, 3 * 5 * 7);
}

class SessionMemory : public ::testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "A sanitizer holds freed memory back.";
  }
  Tensor Run(Session& session, int mebibytes) const {
    return session.Run({{rows, Tensor::Scalar(mebibytes << 13)}}, {sums})[0];
  }

  Scope s;
  Output rows = ops::Placeholder(s, DType::kInt32, {});
  Output sums = ops::Sum(s, ops::Fill(s, ops::Pack(s, {rows, 32}), 1.0F), 0);
  int64_t before = ResidentMebibytes();
};

TEST_F(SessionMemory, DoesNotPileUpAsShapesGrow) {
  Session session(s.graph(), {.gpu = kNoGpu});
  for (int mebibytes = 20; mebibytes <= 160; mebibytes += 20) Run(session, mebibytes);
  EXPECT_LT(ResidentMebibytes() - before, 200);
}

TEST_F(SessionMemory, IsNotPinnedByAResultOfADeadSession) {
  std::vector<Tensor> results;
  for (int i = 0; i < 4; ++i) {
    Session session(s.graph(), {.gpu = kNoGpu});
    results.push_back(Run(session, 50));
  }
  EXPECT_LT(ResidentMebibytes() - before, 40);
  EXPECT_EQ(results[0].values<float>()[31], 50 << 13);
}

TEST_F(SessionMemory, HoldsAVariablesWeightsOnce) {
  const Shape shape{4096, 4096};  // 64 MiB.
  const Variable weights = ops::Variable(s, ops::Fill(s, shape, ops::Cast(s, rows, DType::kFloat)), {.resource = true});
  const Output y = ops::MatMul(s, ops::Fill(s, Shape{2, 4096}, ops::Cast(s, rows, DType::kFloat)), weights);
  Session session(s.graph(), {.gpu = kNoGpu});
  session.SetVariable(weights, Tensor::Zeros(DType::kFloat, shape));
  session.Run({{rows, Tensor::Scalar(1)}}, {y});
  EXPECT_LT(ResidentMebibytes() - before, 96);
}

TEST_F(SessionMemory, GoesBackAfterOneLargeRun) {
  Session session(s.graph(), {.gpu = kNoGpu});
  Run(session, 200);
  for (int tries = 0; tries < 300 && ResidentMebibytes() - before > 40; ++tries) {
    Run(session, 1);
    usleep(100'000);
  }
  EXPECT_LE(ResidentMebibytes() - before, 40);
}

}  // namespace
}  // namespace sluice
