// The passes that remove work: what they remove, and what they must leave.
#include "session/compiler/passes/passes.h"
#include "sluice/ops.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::Outputs;

class CleanUp : public ::testing::Test {
 protected:
  // How many nodes of `op` are left after the optimiser.
  int Left(std::string_view op, const Outputs& fetches, const Outputs& more_feeds = {}) const {
    Outputs feeds = more_feeds;
    feeds.push_back(x);
    internal::PlanGraph graph(*s.graph(), {feeds, fetches});
    internal::Optimize(graph);
    return static_cast<int>(std::ranges::count_if(graph.nodes(), [&](const auto& node) { return node->op == op; }));
  }

  Scope s;
  Output x = ops::Placeholder(s, DType::kFloat, {2, 3});
};

TEST_F(CleanUp, ConstantsAndKnownShapesFoldUnlessFed) {
  const Output two = ops::Const(s, 2.0), folded = ops::Cumsum(s, ops::Fill(s, ops::Shape(s, x), two), 0);
  EXPECT_EQ(Left("Cumsum", {folded}) + Left("Shape", {folded}), 0);
  EXPECT_EQ(Left("Cumsum", {folded}, {two}), 1);
}

TEST_F(CleanUp, LargeRandomAndFailingNodesDoNotFold) {
  EXPECT_EQ(Left("Fill", {ops::Zeros(s, {1024, 1024})}), 1);
  EXPECT_EQ(
      Left("RandomUniform", {ops::RandomUniform(s, Dims{2}, {.seed = 1}), ops::RandomUniform(s, Dims{2}, {.seed = 1})}),
      2);
  EXPECT_EQ(Left("FloorDiv", {ops::FloorDiv(s, 1, 0)}), 1);
}

TEST_F(CleanUp, AFoldedShapeKeepsTheEffectsBeforeIt) {
  const Output checked = ops::Identity(s.After({ops::Assert(s, ops::All(s, x > 0), {"positive"})}), x);
  const Output y = ops::Reshape(s, x, ops::Shape(s, checked));
  EXPECT_THAT([&] { Evaluate(y, {{x, Tensor::Zeros(DType::kFloat, {2, 3})}}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("positive")));
}

TEST_F(CleanUp, EqualNodesMergeUnlessTheyAreOrderedDifferently) {
  EXPECT_EQ(Left("Cumsum", {ops::Cumsum(s, x, 0), ops::Cumsum(s, x, 0), ops::Cumsum(s, x, 0, {.reverse = true})}), 2);
  const Variable v = ops::Variable(s, {1.0, 2.0}, {.resource = false});
  const Output before = ops::Sum(s, v, 0),
               after = ops::Sum(s.After({ops::Assign(s.After({before}), v, {5.0, 5.0})}), v, 0);
  EXPECT_EQ(Evaluate(after - before).scalar<float>(), 7);
}

TEST_F(CleanUp, AGateBetweenPureGradientsGoesButNotOneWithAnEffect) {
  const Output wanted = ops::Cumsum(s, x, 0), other = ops::Cumprod(s, x, 0);
  EXPECT_EQ(Left("Cumprod", {ops::Identity(s.After({ops::Group(s, {wanted, other})}), wanted)}), 0);
  const Output checked = ops::CheckNumerics(s, other, "other");
  EXPECT_EQ(Left("Cumprod", {ops::Identity(s.After({ops::Group(s, {wanted, checked})}), wanted)}), 1);
}

TEST_F(CleanUp, AVariableThatIsReshapedElsewhereHasNoKnownShape) {
  const Variable v = ops::Variable(s, {1.0, 2.0}, {.resource = false});
  const Operation reshape = s.Add("Assign", {v.handle, {1.0, 2.0, 3.0}}, {{"validate_shape", false}});
  Session session(s.graph());
  session.Run({}, {}, {reshape});
  EXPECT_EQ(session.Run({}, {ops::Size(s, v)})[0].scalar<int32_t>(), 3);
}

}  // namespace
}  // namespace sluice
