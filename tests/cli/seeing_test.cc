#include "sluice/nn.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "sluice/train.h"
#include "tests/cli/command.h"

namespace sluice {
namespace {

using ::testing::Not;

// Forty blocks of fifty nodes, with the last on a device of its own.
class SeeingTest : public CommandTest {
 protected:
  SeeingTest() {
    Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 7});
    for (int block = 0; block < 40; ++block) {
      const Scope inner = s.WithPrefix(StrCat("net/block", block)).WithDevice(block == 39 ? "/gpu:1" : "");
      for (int i = 0; i < 50; ++i) x = ops::Tanh(inner, x);
    }
    ops::MatMul(s.WithName("y"), x, Tensor::Zeros(DType::kFloat, {7, 2}));
    WriteGraph("m.pb");
  }
};

TEST_F(SeeingTest, DrawsFoldedScopesWithShapesAndDevices) {
  Succeeds("inspect m.pb --svg m.svg");
  const std::string svg = internal::ReadFile(folder / "m.svg");
  for (const char* text : {"<svg", ">net/block12<", "50 nodes: Tanh", "[?,7]", ">GPU:1<"})
    EXPECT_THAT(svg, HasSubstr(text));
  EXPECT_THAT(svg, Not(HasSubstr("block12/Tanh")));
  EXPECT_THAT(Fails("inspect m.pb --svg m.pb/m.svg"), HasSubstr("m.pb"));
}

TEST_F(SeeingTest, DrawsWeightsButNotTheEdgesOfTheirOptimizer) {
  const Scope net;
  Output y = ops::Placeholder(net.WithName("x"), DType::kFloat, {-1, 3});
  for (int layer = 0; layer < 5; ++layer) y = nn::Dense(net, 3)(y);
  train::Adam(0.1).Minimize(net, ops::Mean(net, y));
  internal::WriteFile(folder / "net.pb", net.graph()->ToGraphDef());
  Succeeds("inspect net.pb --svg net.dot");
  const std::string dot = internal::ReadFile(folder / "net.dot");
  const size_t label = dot.find(" [label=\"Adam\\n"), start = dot.rfind(' ', label - 1);
  ASSERT_NE(label, std::string::npos);
  const std::string adam = dot.substr(start, label + 1 - start);
  EXPECT_THAT(dot, AllOf(HasSubstr("[3,3]"), Not(HasSubstr(adam + "->")), Not(HasSubstr("->" + adam))));
}

TEST_F(SeeingTest, BenchReportsLatencyCostsAndATimeline) {
  const nlohmann::json report =
      Succeeds("bench m.pb --batch 3 --runs 4 --profile --trace t.json --no-optimize --json").json();
  EXPECT_EQ(report["runs"], 4);
  EXPECT_LE(report["latency_ms"]["p50"], report["latency_ms"]["p99"]);
  EXPECT_GT(report["process_peak_bytes"], 0);
  std::map<std::string, double> calls;
  for (const auto& op : report["ops"]) calls[op["op"]] = op["calls"];
  EXPECT_EQ(calls["Tanh"], 2000);

  const nlohmann::json events = nlohmann::json::parse(internal::ReadFile(folder / "t.json"))["traceEvents"];
  ASSERT_GT(events.size(), 2001);
  EXPECT_EQ(events.back()["args"]["node"], "y");
  EXPECT_GE(events.back()["ts"], events[1]["ts"]);
}

TEST_F(SeeingTest, AForeignProtobufIsNamed) {
  setenv("LD_PRELOAD", SLUICE_FOREIGN_PROTOBUF, 1);
  setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 0);
  const std::string message = Fails("run m.pb");
  unsetenv("LD_PRELOAD");
  EXPECT_THAT(message, HasSubstr(SLUICE_FOREIGN_PROTOBUF " has its own copy of protobuf"));
}

}  // namespace
}  // namespace sluice
