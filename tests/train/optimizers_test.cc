#include <cmath>

#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/train.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

struct OptimizerCase {
  const char* name;
  std::unique_ptr<train::Optimizer> (*make)();
  // Where three steps on the sum of squares take a weight from 2, as TensorFlow has it.
  double after_three_steps;
  std::vector<std::string> slots;
};

template <typename T, typename... Args>
std::unique_ptr<train::Optimizer> Make(Args... args) {
  return std::make_unique<T>(0.1, args...);
}

const OptimizerCase kOptimizers[] = {
    {"GradientDescent", [] { return Make<train::GradientDescent>(); }, 1.0240000, {}},
    {"Momentum", [] { return Make<train::Momentum>(); }, 0.1240000, {"w/Momentum"}},
    {"Nesterov",
     [] { return Make<train::Momentum>(train::MomentumOptions{.nesterov = true}); },
     -0.2167040,
     {"w/Momentum"}},
    {"Adam", [] { return Make<train::Adam>(); }, 1.7006244, {"beta1_power", "beta2_power", "w/Adam", "w/Adam_1"}},
    {"LazyAdam",
     [] { return Make<train::Adam>(train::AdamOptions{.lazy = true}); },
     1.7006244,
     {"beta1_power", "beta2_power", "w/Adam", "w/Adam_1"}},
    {"AdamW",
     [] { return Make<train::AdamW>(0.5); },
     1.4310281,
     {"beta1_power", "beta2_power", "w/AdamW", "w/AdamW_1"}},
    {"RMSProp",
     [] { return Make<train::RMSProp>(train::RMSPropOptions{.momentum = 0.5}); },
     1.1316690,
     {"w/RMSProp", "w/RMSProp_1"}},
    {"CenteredRMSProp",
     [] { return Make<train::RMSProp>(train::RMSPropOptions{.centered = true}); },
     1.3636529,
     {"w/RMSProp", "w/RMSProp_1", "w/RMSProp_2"}},
    {"Adagrad", [] { return Make<train::Adagrad>(); }, 1.7762966, {"w/Adagrad"}},
};

class EachOptimizer : public ::testing::TestWithParam<OptimizerCase> {};
INSTANTIATE_TEST_SUITE_P(All, EachOptimizer, ::testing::ValuesIn(kOptimizers),
                         [](const auto& info) { return info.param.name; });

TEST_P(EachOptimizer, MatchesTensorFlowDenseOrSparseOnBothKindsOfVariable) {
  for (const bool resource : {true, false}) {
    for (const bool sparse : {false, true}) {
      const Scope s;
      const Variable w = ops::Variable(s.WithName("w"), Tensor::Of({2.0, 2.0, 2.0}), {.resource = resource});
      // The row is read twice, so its sparse gradient repeats an index.
      const Output loss =
          sparse ? ops::Mean(s, ops::Square(s, ops::Gather(s, w, {1, 1}))) : ops::Sum(s, ops::Square(s, w));
      const auto optimizer = GetParam().make();
      const Operation step = optimizer->Minimize(s, loss);
      Session session(s.graph());
      session.InitializeVariables();
      for (int i = 0; i < 3; ++i) session.Run({}, {}, {step});

      const double moved = GetParam().after_three_steps, others = sparse ? 2 : moved;
      EXPECT_THAT(session.GetVariable(w), IsTensor(Tensor::Of({others, moved, others}))) << resource << sparse;
      std::vector<std::string> names;
      for (const Variable& slot : optimizer->variables()) names.push_back(slot.name());
      EXPECT_EQ(names, GetParam().slots);
    }
  }
}

class Training : public ::testing::Test {
 protected:
  Scope s;
  Variable w = ops::Variable(s.WithName("w"), {3.0, 4.0});
};

TEST_F(Training, ASecondAdamHasSlotsOfItsOwn) {
  const Output loss = ops::Sum(s, w * w);
  train::Adam().Minimize(s, loss);
  train::Adam second;
  second.Minimize(s, loss);
  EXPECT_EQ(second.variables()[0].name(), "beta1_power_1");
  EXPECT_EQ(second.variables()[2].name(), "w/Adam_2");
}

TEST_F(Training, ClipsByGlobalNormFollowsAScheduleAndCountsSteps) {
  const Variable count = train::GlobalStep(s), frozen = ops::Variable(s, 1.0);
  const Operation step =
      train::GradientDescent(train::PiecewiseConstant(s, count, {0}, {1, 2}))
          .Minimize(s, ops::L2Loss(s, w) * frozen, {.variables = {w}, .clip_norm = 1, .global_step = count});
  Session session(s.graph());
  session.InitializeVariables();
  for (int i = 0; i < 2; ++i) session.Run({}, {}, {step});
  EXPECT_THAT(session.GetVariable(w), IsTensor(Tensor::Of({1.2F, 1.6F})));
  EXPECT_EQ(session.GetVariable(count).ToInt(), 2);
  EXPECT_EQ(session.GetVariable(frozen).scalar<float>(), 1);
}

TEST_F(Training, AVariableThatIsListedTwiceTakesOneStep) {
  EXPECT_EQ(train::ComputeGradients(s, ops::L2Loss(s, w), {.variables = {w, w}}).size(), 1);
}

TEST_F(Training, ALossOfNoVariableIsAnError) {
  const Output loss = ops::Cast(s.WithName("loss"), ops::ArgMax(s, w, 0), DType::kFloat);
  EXPECT_THAT([&] { train::Adam().Minimize(s, loss); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("'loss:0' depends on none")));
}

TEST_F(Training, ASparseStepAllocatesNothingAsLargeAsItsTable) {
  nn::Embedding table(s, 1'000'000, 4, nn::Constant(1));
  const Output loss = ops::L2Loss(s, table({5, 7})) + ops::L2Loss(s, table(Dims{5}));
  const Operation step = train::Adagrad(0.1).Minimize(s, loss, {.clip_norm = 1});
  Session session(s.graph());
  session.InitializeVariables();
  RunMetadata metadata;
  session.Run({}, {}, {step}, {.metadata = &metadata});
  EXPECT_LT(metadata.peak_bytes.begin()->second, 1 << 16);
  EXPECT_EQ(std::ranges::count(session.GetVariable(table.variables()[0]).values<float>(), 1.F), 4'000'000 - 8);
}

TEST_F(Training, SchedulesGiveTheirFormulas) {
  const auto rate = [](Output schedule) { return Evaluate(schedule).scalar<float>(); };
  EXPECT_FLOAT_EQ(rate(train::ExponentialDecay(s, 15, 2, 10, 0.25)), 0.25);
  EXPECT_FLOAT_EQ(rate(train::ExponentialDecay(s, 15, 2, 10, 0.25, true)), 0.5);
  EXPECT_FLOAT_EQ(rate(train::CosineDecay(s, 5, 3, 10, 1)), 2);
  EXPECT_FLOAT_EQ(rate(train::CosineDecay(s, 50, 3, 10, 1)), 1);
  EXPECT_FLOAT_EQ(rate(train::PolynomialDecay(s, 5, 5, 10, 1, 2)), 2);
  EXPECT_FLOAT_EQ(rate(train::Warmup(s, 1, 8, 4)), 4);
}

TEST_F(Training, AMovingAverageStartsAtItsVariableAndFollowsIt) {
  train::MovingAverage averages(0.75);
  const Operation step = averages.Apply(s.After({ops::AssignAdd(s, w, {4.0, 8.0})}), {w});
  Session session(s.graph());
  session.InitializeVariables();
  session.Run({}, {}, {step});
  EXPECT_THAT(session.GetVariable(s.graph()->variable("w/ExponentialMovingAverage")), IsTensor(Tensor::Of({4.F, 6.F})));
  EXPECT_EQ(averages.Average(w).name(), "w/ExponentialMovingAverage");
}

TEST_F(Training, MetricsStreamAndReset) {
  const Output scores = ops::Placeholder(s, DType::kFloat, {-1, 2});
  const train::Metric accuracy =
      train::AccuracyMetric(s, scores, ops::Ones(s, ops::Slice(s, ops::Shape(s, scores), Dims{0}, Dims{1})));
  const Tensor predicted = Tensor::Of({true, true, false, false}), actual = Tensor::Of({true, false, true, true});
  const train::Metric precision = train::PrecisionMetric(s, predicted, actual),
                      recall = train::RecallMetric(s, predicted, actual);
  Session session(s.graph());
  session.InitializeVariables();
  const auto value = [&](const train::Metric& metric) { return session.Run({}, {metric.value})[0].scalar<float>(); };
  session.Run({{scores, Tensor::Of({0.F, 1.F}, {1, 2})}}, {}, {accuracy.update, precision.update, recall.update});
  session.Run({{scores, Tensor::Of({1.F, 0.F, 1.F, 0.F, 1.F, 0.F}, {3, 2})}}, {}, {accuracy.update});
  EXPECT_EQ(value(accuracy), 0.25);
  EXPECT_EQ(value(precision), 0.5);
  EXPECT_FLOAT_EQ(value(recall), 1.F / 3);
  session.Run({}, {}, {accuracy.reset});
  EXPECT_EQ(value(accuracy), 0);
}

}  // namespace
}  // namespace sluice
