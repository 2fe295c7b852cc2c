#include "distributed/steps/batch_reduction.h"

#include "sluice/nn.h"
#include "sluice/ops.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using enum internal::BatchReduction;

class BatchReductionTest : public ::testing::Test {
 protected:
  internal::BatchReduction Judged(Output loss) { return internal::BatchAnalysis(*s.graph(), {}).OfLoss(loss); }
  size_t Pooled(Output loss) { return internal::BatchAnalysis(*s.graph(), {}).TotalsToPool({loss}).size(); }
  Output AsFloat(Output count) { return ops::Cast(s, count, DType::kFloat); }
  Output SizeAlong(Output tensor, int axis) { return AsFloat(ops::Gather(s, ops::Shape(s, tensor), axis)); }

  Scope s;
  Variable w = ops::Variable(s, {1.0, 2.0});
};

class OpenBatchTest : public BatchReductionTest {
 protected:
  Output x = ops::Placeholder(s, DType::kFloat, {-1, 2}), mask = ops::Placeholder(s, DType::kFloat, {-1, 2});
  Output each = x * w, penalty = ops::L2Loss(s, w), sum = ops::Sum(s, each), n = SizeAlong(each, 0);
};

TEST_F(OpenBatchTest, AMeanIsKnownHoweverItIsWritten) {
  const Output column = ops::Reshape(s, each, {-1, 1});
  const Output means[] = {
      ops::Mean(s, each) + penalty,
      ops::Mean(s, ops::Sum(s, each, 1)),
      ops::Sum(s, ops::Mean(s, each, 0)),
      ops::Sum(s, ops::Mean(s, ops::Transpose(s, each, {1, 0}), 1)),
      ops::Mean(s, ops::StridedSlice(s, each, {0, 1}, {0, 2}, {1, 1}, {.begin_mask = 1, .end_mask = 1})),
      sum / n,
      (1 / n) * sum,
      sum * ops::Reciprocal(s, 2 * n) + penalty,
      sum * ops::Pow(s, n, -1.0),
      sum / ops::Sqrt(s, n) * ops::Rsqrt(s, n),
      ops::Sum(s, each / n),
      each / n,
      ops::L2Loss(s, each) / n,
      sum / (AsFloat(ops::Size(s, each)) + 1e-8),
      sum / AsFloat(ops::Prod(s, ops::Shape(s, each))),
      sum / ops::Maximum(s, ops::Sum(s, ops::OnesLike(s, each)), 1.0),
      ops::Sum(s, each * ops::Fill(s, ops::Shape(s, each), 1 / n)),
      ops::Sum(s, ops::MatMul(s, column, column, {.transpose_a = true})) / n,
  };
  for (const Output loss : means) {
    EXPECT_EQ(Judged(loss), kMean) << loss.name();
    EXPECT_EQ(Pooled(loss), 0) << loss.name();
  }
}

TEST_F(OpenBatchTest, ASumIsKnownHoweverItIsWritten) {
  const Output sums[] = {sum * -0.5 + 1,
                         ops::Sum(s, ops::Mean(s, each, 1)),
                         ops::L2Loss(s, each),
                         ops::Sum(s, each, 1),
                         ops::Mean(s, each) * n,
                         sum / SizeAlong(each, 1),
                         sum / 32,
                         sum + penalty * n};
  for (const Output loss : sums) EXPECT_EQ(Judged(loss), kSum) << loss.name();
}

TEST_F(OpenBatchTest, TotalsThatAreNotUsedLinearlyArePooled) {
  const Output losses[] = {ops::Sum(s, each * mask) / ops::Sum(s, mask), ops::Sqrt(s, ops::Mean(s, each * each)),
                           ops::Sum(s, each * (mask / ops::Sum(s, mask))),
                           1 - 2 * ops::Sum(s, each * mask) / (sum + ops::Sum(s, mask))};
  for (const Output loss : losses) {
    EXPECT_EQ(Judged(loss), kMean) << loss.name();
    EXPECT_GT(Pooled(loss), 0) << loss.name();
  }
}

TEST_F(OpenBatchTest, NothingElseIsTakenForEither) {
  EXPECT_EQ(Judged(sum + penalty), kMixed);
  EXPECT_EQ(Judged(sum + ops::Mean(s, each)), kMixed);
  const Output row = ops::Sum(s, each, 1);
  const Output losses[] = {
      ops::Max(s, each),
      ops::Sqrt(s, sum),
      ops::Log(s, sum),
      sum / (n * n),
      sum / (n - 1),
      ops::Mean(s, ops::Square(s, each - ops::Mean(s, each, 0))),
      ops::Mean(s, ops::MatMul(s, each, each, {.transpose_b = true})),
      ops::Mean(s, row - ops::ExpandDims(s, row, 1)),
      ops::Sum(s, ops::Softmax(s, row) * row),
      ops::Mean(s, ops::GatherNd(s, each, ops::Where(s, mask > 0))),
      ops::Mean(s, ops::StridedSlice(s, each, Dims{1}, Dims{0}, Dims{1}, {.end_mask = 1})),
      ops::Mean(s, ops::StridedSlice(s, each, Dims{0}, Dims{0}, Dims{2}, {.end_mask = 1})),
      ops::Mean(s, s.Apply("Cumsum", {row, 0})),
  };
  for (const Output loss : losses) EXPECT_EQ(Judged(loss), kUnknown) << loss.name();
}

TEST_F(OpenBatchTest, BatchNormalisationKeepsItsOwnStatistics) {
  const Output mean = ops::Mean(s, each, 0), variance = ops::Mean(s, ops::Square(s, each - mean), 0);
  for (const Output statistic : {mean, variance}) {
    const Variable moving = ops::Variable(s, {0.0, 0.0}, {.trainable = false});
    ops::AssignSub(s, moving, (moving - statistic) * 0.1);
  }
  const Output loss = ops::Mean(s, (each - mean) * ops::Rsqrt(s, variance + 1e-3));
  EXPECT_EQ(Judged(loss), kMean);
  EXPECT_EQ(Pooled(loss), 0);
}

TEST_F(BatchReductionTest, ASumWithinOneExampleIsNoSumOverTheBatch) {
  const Output each = ops::Placeholder(s, DType::kFloat, {3, 2}) * w;
  std::vector<Output> losses;
  for (const Output example : s.Add("Unpack", {each}, {{"num", 3}}).outputs()) losses.push_back(ops::Sum(s, example));
  const Output stacked = s.Add("Pack", {losses[0], losses[1], losses[2]}).output();
  EXPECT_EQ(Judged(ops::Mean(s, stacked)), kMean);
  EXPECT_EQ(Judged(ops::Sum(s, stacked)), kSum);
  EXPECT_EQ(Judged(losses[0]), kUnknown);
}

TEST_F(BatchReductionTest, AFixedBatchIsCountedByAConstant) {
  const Output each = ops::Placeholder(s, DType::kFloat, {8, 2}) / 256 * w, sum = ops::Sum(s, each);
  const Output means[] = {ops::Mean(s, each),       sum / 8,
                          sum * (1.0 / 16),         ops::Sum(s, each / 8),
                          sum / SizeAlong(each, 0), sum / ops::Sum(s, ops::Fill(s, Dims{8}, 1.0))};
  for (const Output loss : means) EXPECT_EQ(Judged(loss), kMean) << loss.name();
  for (const Output loss : {sum, sum / 2, ops::Sum(s, ops::Mean(s, each, 1))}) EXPECT_EQ(Judged(loss), kSum);
}

}  // namespace
}  // namespace sluice
