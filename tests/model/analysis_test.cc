#include "sluice/analysis.h"

#include "io/file.h"
#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/train.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

// Scores are the inputs doubled, and a batch is always of two.
class AnalysisTest : public ::testing::Test {
 protected:
  Scope s;
  Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {2, 2});
  Output y = ops::Placeholder(s.WithName("y"), DType::kFloat, {2, 2});
  Output scores = ops::Mul(s.WithName("scores"), x, ops::Variable(s, {2.0, 2.0}));
  Output loss = ops::Mean(s.WithName("loss"), scores* y);
  Operation step = train::GradientDescent(0.1).Minimize(s, loss);
  Model model{s.graph()};
  Tensor examples = Tensor::Of<int32_t>({1, 2, 3, 4, 5, 6}, {3, 2});
};

TEST_F(AnalysisTest, AModelDescribesItself) {
  const Anatomy& anatomy = model.anatomy();
  EXPECT_THAT(anatomy.inputs(), ElementsAre(x, y));
  EXPECT_TRUE(anatomy.IsLabel(y));
  EXPECT_FALSE(anatomy.IsLabel(x));
  EXPECT_THAT(anatomy.predictions(), ElementsAre(scores));
  EXPECT_THAT(anatomy.TrainOps(), ElementsAre(step));
  EXPECT_EQ(anatomy.LossOf(step), loss);
  EXPECT_TRUE(anatomy.HasSideEffects(step));
  EXPECT_THAT([&] { model.FindResult("score"); }, ThrowsError(Code::kNotFound, HasSubstr("'scores'")));
}

TEST_F(AnalysisTest, ItListsTheOpsThatAreMissing) {
  s.Import("node { name: 'odd' op: 'Odd' } node { name: 'even' op: 'Even' }");
  const std::vector<MissingOp> missing = model.anatomy().MissingOps({s.graph()->operation("odd")});
  ASSERT_EQ(missing.size(), 2);
  EXPECT_TRUE(missing[0].type == "Even" && !missing[0].needed);
  EXPECT_TRUE(missing[1].type == "Odd" && missing[1].needed);
}

TEST_F(AnalysisTest, ValuesAreFittedToTheirInputs) {
  const std::vector<Feed> feeds = model.Fit({.feed = {{"x", "[[1,2],[3,4]]"}, {y, Tensor::Of<int64_t>({1, 0})}}});
  EXPECT_THAT(feeds[0].value, IsTensor(Tensor::Of<float>({1, 2, 3, 4}, {2, 2})));
  EXPECT_THAT(feeds[1].value, IsTensor(Tensor::Of<float>({0, 1, 1, 0}, {2, 2})));
  EXPECT_THAT([&] { model.RunOnce({}, {.fetch = {loss}}); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("'y'"), HasSubstr("`feed`"), Not(HasSubstr("--")))));
}

TEST_F(AnalysisTest, EachExampleCountsOnceInAMean) {
  const ScratchFolder folder;
  internal::WriteFile(folder / "labels.csv", "Y\n0\n0\n1\n");
  const Evaluation result = model.Evaluate({.data = {{x, examples}, {{}, folder / "labels.csv"}}}, {});
  EXPECT_EQ(result.examples, 3);
  ASSERT_EQ(result.metrics.size(), 1);
  EXPECT_NEAR(result.metrics[0].value, (1 + 3 + 6) / 3.0, 1e-6);
}

TEST_F(AnalysisTest, StreamingGivesARowForEachExample) {
  std::vector<float> results;
  model.Stream({.data = {{x, DataSource::Of(examples)}}}, {}, [&](const StreamedRows& rows) {
    EXPECT_THAT(rows.names, ElementsAre("scores"));
    EXPECT_EQ(rows.first * 2, results.size());
    std::ranges::copy(rows.values[0].values<float>(), std::back_inserter(results));
  });
  EXPECT_THAT(results, ElementsAre(2, 4, 6, 8, 10, 12));
}

}  // namespace
}  // namespace sluice
