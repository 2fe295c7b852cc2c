// The optimiser drops no effect, and keeps the order that the graph gives to effects.
#include <atomic>

#include "session/compiler/passes/passes.h"
#include "sluice/op_registry.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::Outputs;

class EffectsTest : public ::testing::Test {
 protected:
  // Defines an op that hands on its input and counts its runs.
  static std::shared_ptr<std::atomic<int>> DefineCounter(std::string_view name,
                                                         const std::function<void(OpBuilder)>& declare) {
    auto runs = std::make_shared<std::atomic<int>>(0);
    declare(OpRegistry::Global().Define(name).Input("x: float").Output("y: float").Cpu([runs](KernelContext& k) {
      ++*runs;
      k.set_output(0, k.input(0));
    }));
    return runs;
  }

  // What Python's tf.tuple makes of `value`, for it to wait for `other`.
  Output Gated(Output value, Operation other) const {
    return ops::Identity(s.After({ops::Group(s, {value, other})}), value);
  }
  Tensor Run(Output fetch) const { return Evaluate(fetch, {{x, Tensor::Scalar(7.0F)}}); }

  internal::PlanGraph Optimized(const Outputs& fetches) const {
    const Outputs feeds = {x};
    internal::PlanGraph graph(*s.graph(), {feeds, fetches});
    internal::Optimize(graph);
    return graph;
  }

  Scope s;
  Output x = ops::Placeholder(s, DType::kFloat, {});
};

TEST_F(EffectsTest, AGateKeepsAnArrayWriteBeforeItsReader) {
  const ops::TensorArray array(s, DType::kFloat, 1);
  const Output flow = ops::Identity(s, array.flow());
  const Operation write = array.Write(s, 0, x).flow();
  EXPECT_THAT(Run(array.WithFlow(Gated(flow, write)).Read(s, 0)), IsTensor(Tensor::Scalar(7.0F)));
}

TEST_F(EffectsTest, AStatefulOpRunsWhateverItIsCalled) {
  for (const char* name : {"RandomAudit", "StackTrace", "TensorArrayLogger"}) {
    const auto runs = DefineCounter(name, [](OpBuilder op) { op.Stateful(); });
    Run(Gated(-x, s.Add(name, {x})));
    EXPECT_EQ(*runs, 1) << name;
    Run(x + ops::Const(s.After({ops::Identity(s, s.Apply(name, {x}))}), 1.0F));
    EXPECT_EQ(*runs, 2) << name;
  }
}

TEST_F(EffectsTest, AnEffectBeforeAnUntakenBranchStillHappens) {
  const auto runs = DefineCounter("BeforeTheBranch", [](OpBuilder op) { op.Effects({Effect::kVisibleOutside}); });
  const Output counted = s.Apply("BeforeTheBranch", {x});
  const Outputs chosen = ops::Cond(
      s, false, [&](const Scope& in) { return Outputs{ops::Neg(in, counted)}; },
      [&](const Scope& in) { return Outputs{ops::Square(in, x)}; });
  EXPECT_THAT(Run(chosen[0]), IsTensor(Tensor::Scalar(49.0F)));
  EXPECT_EQ(*runs, 1);
}

TEST_F(EffectsTest, AWriteInABranchThatIsNeverTakenLeavesThePlan) {
  const Variable v = ops::Variable(s, 1.0F);
  const auto writes = [&](const Scope& in) { return Outputs{ops::Identity(in.After({ops::AssignAdd(in, v, x)}), x)}; };
  const Outputs chosen = ops::Cond(s, false, writes, [&](const Scope& in) { return Outputs{ops::Square(in, x)}; });
  const internal::PlanGraph graph = Optimized(chosen);
  EXPECT_TRUE(std::ranges::none_of(graph.nodes(), [](const auto& node) { return node->def->writes_variables; }));
}

TEST_F(EffectsTest, AGateThatOrdersNothingNewIsDropped) {
  const Output checked = ops::Identity(s.After({ops::Assert(s, x > 0, {"positive"})}), x);
  const internal::PlanGraph graph = Optimized({Gated(ops::Sin(s, checked), ops::Cos(s, checked))});
  const auto count = [&](std::string_view op) { return std::ranges::count(graph.nodes(), op, &internal::Node::op); };
  EXPECT_EQ(count("Cos"), 0);
  EXPECT_EQ(count("Assert"), 1);
}

TEST_F(EffectsTest, FoldingDoesNotMultiplyAConstant) {
  constexpr int64_t kFloats = 1 << 20;
  const Output large = ops::Const(s, RandomTensor(DType::kFloat, {kFloats}));
  Outputs sums;
  for (int i = 2; i < 30; ++i) sums.push_back(ops::Sum(s, large * static_cast<float>(i) * x));
  const internal::PlanGraph graph = Optimized(sums);
  int64_t held = 0;
  for (const auto& node : graph.nodes()) held += node->op == "Const" ? node->outputs[0].shape.size().value() : 0;
  EXPECT_LT(held, 5 * kFloats);
}

}  // namespace
}  // namespace sluice
