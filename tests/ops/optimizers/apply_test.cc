#include <algorithm>
#include <set>

#include "tests/support/each_target.h"
#include "tests/support/on_gpu.h"

namespace sluice {
namespace {

Tensor Filled(DType type, const Shape& shape, double value) {
  Tensor t(DType::kDouble, shape);
  std::ranges::fill(t.mutable_values<double>(), value);
  return t.Cast(type);
}

// One step with a gradient of 2, worked out from the optimizer's formula.
struct Case {
  const char* name;
  std::vector<double> before;     // The variable, then its slots.
  std::vector<double> arguments;  // The other inputs, with kGradient in its place.
  std::vector<double> after;
  Attrs attrs;
};
constexpr double kGradient = 1e9;

std::vector<Case> Cases() {
  return {
      {"GradientDescent", {1}, {0.25, kGradient}, {0.5}},
      {"Momentum", {1, 2}, {0.25, kGradient, 0.5}, {0.25, 3}},
      {"Momentum", {1, 2}, {0.25, kGradient, 0.5}, {0.125, 3}, {{"use_nesterov", true}}},
      {"Adam", {1, 4, 14}, {0.5, 0.75, 0.5, 0.5, 0.5, 1, kGradient}, {0.625, 3, 9}},
      {"Adam", {1, 4, 14}, {0.5, 0.75, 0.5, 0.5, 0.5, 1, kGradient}, {0.6875, 3, 9}, {{"use_nesterov", true}}},
      {"RMSProp", {1, 2, 1}, {0.5, 0.5, 0.25, 1, kGradient}, {0.25, 3, 0.75}},
      {"CenteredRMSProp", {1, 0, 4, 1}, {0.5, 0.5, 0.25, 1, kGradient}, {0.25, 1, 4, 0.75}},
      {"Adagrad", {1, 12}, {0.5, kGradient}, {0.75, 16}},
      {"Adagrad", {1, 4}, {0.5, kGradient}, {0.5, 4}, {{"update_slots", false}}},
      {"AdagradV2", {1, 5}, {0.5, 1, kGradient}, {0.75, 9}},
      {"Adadelta", {1, 2, 8}, {0.25, 0.5, 1, kGradient}, {0.25, 3, 8.5}},
      {"Ftrl", {1, 0, -3}, {kGradient, 0.5, 1, 2, -0.5}, {0.5, 4, -5}},
      {"Ftrl", {1, 0, -3}, {kGradient, 0.5, 6, 2, -0.5}, {0, 4, -5}},
      {"Ftrl", {1, 0, -3}, {kGradient, 0.5, 1, 2, -0.5}, {0.875, 4, -4}, {{"multiply_linear_by_lr", true}}},
      {"FtrlV2", {1, 4, 0}, {kGradient, 0.5, 1, 0, 0.5, -1}, {0.25, 8, -5}},
      {"KerasMomentum", {1, 2}, {0.25, kGradient, 0.5}, {1.5, 0.5}},
      {"KerasMomentum", {1, 2}, {0.25, kGradient, 0.5}, {0.75, 0.5}, {{"use_nesterov", true}}},
      {"AdamWithAmsgrad", {1, 4, 14, 25}, {0.5, 0.75, 0.5, 0.5, 0.5, 1, kGradient}, {0.75, 3, 9, 25}},
      {"AdaMax", {1, 4, 2}, {0.5, 0.25, 0.5, 0.5, 1, kGradient}, {0.5, 3, 2}},
      {"ProximalGradientDescent", {1}, {0.25, 1, 4, kGradient}, {0.125}},
      {"ProximalAdagrad", {1, 12}, {1, 1, 4, kGradient}, {0.125, 16}},
  };
}

// Two of Keras's optimizers came after reference variables, and so have no op for them.
bool HasForm(const Case& c, bool resource) {
  return resource || (std::string_view(c.name) != "KerasMomentum" && std::string_view(c.name) != "AdamWithAmsgrad");
}

// Takes a step on variables of [3, 37], and returns them. A sparse step has a gradient for `rows`.
std::vector<Tensor> Step(const Case& c, DType type, bool resource, const Dims* rows) {
  const Scope s;
  std::vector<Variable> variables;
  InputList inputs;
  for (const double value : c.before) {
    variables.push_back(ops::Variable(s, Filled(type, {3, 37}, value), {.resource = resource}));
    inputs.emplace_back(variables.back().handle);
  }
  for (const double value : c.arguments) {
    inputs.emplace_back(value == kGradient ? Filled(type, {rows ? rows->size() : 3, 37}, 2) : Filled(type, {}, value));
    if (value == kGradient && rows) inputs.emplace_back(*rows);
  }
  const Operation step =
      s.Add(StrCat(resource ? "Resource" : "", rows ? "Sparse" : "", "Apply", c.name), inputs, c.attrs);
  Session session(s.graph());
  session.InitializeVariables();
  session.Run({}, {}, {step});
  std::vector<Tensor> values;
  for (const Variable& variable : variables) values.push_back(session.GetVariable(variable));
  return values;
}

using ApplyTest = EachTarget;
SLUICE_FOR_EACH_TARGET(ApplyTest);

TEST_P(ApplyTest, FollowsEachFormula) {
  for (const Case& c : Cases()) {
    for (const DType type : {DType::kFloat, DType::kDouble, DType::kHalf}) {
      for (const bool resource : {false, true}) {
        if (!HasForm(c, resource)) continue;
        const std::vector<Tensor> got = Step(c, type, resource, nullptr);
        for (size_t i = 0; i < got.size(); ++i)
          EXPECT_THAT(got[i], IsTensor(Filled(type, {3, 37}, c.after[i]))) << c.name;
      }
    }
  }
}

TEST(SparseApplyTest, ChangesOnlyTheRowsNamed) {
  const Dims rows = {2, 0};
  for (const Case& c : Cases()) {
    if (std::set<std::string_view>{"Adam", "AdamWithAmsgrad", "AdaMax", "GradientDescent"}.contains(c.name)) continue;
    for (const bool resource : {false, true}) {
      if (!HasForm(c, resource)) continue;
      const std::vector<Tensor> got = Step(c, DType::kFloat, resource, &rows);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_THAT(got[i].Row(1), IsTensor(Filled(DType::kFloat, {37}, c.before[i]))) << c.name;
        EXPECT_THAT(got[i].Row(2), IsTensor(Filled(DType::kFloat, {37}, c.after[i]))) << c.name;
      }
    }
  }
}

TEST(SparseApplyTest, StepsTwiceForARowNamedTwiceAndRefusesOneOutOfRange) {
  const Case momentum = {"Momentum", {1, 0}, {0.25, kGradient, 0.5}};
  const Dims twice = {1, 1}, outside = {0, 3};
  EXPECT_THAT(Step(momentum, DType::kFloat, true, &twice)[0].Row(1), IsTensor(Filled(DType::kFloat, {37}, -0.25)));
  EXPECT_THAT([&] { Step(momentum, DType::kFloat, true, &outside); },
              ThrowsError(Code::kInvalidArgument, HasSubstr(BadIndex("indices[1] = 3", 3, 3))));
}

TEST(DenseApplyTest, RefusesAGradientOfAnotherShape) {
  const Scope s;
  const Variable w = ops::Variable(s, Filled(DType::kFloat, {3}, 1));
  const Output gradient = ops::Placeholder(s, DType::kFloat);
  const Operation step = s.Add("ResourceApplyGradientDescent", {w.handle, 0.1, gradient});
  Session session(s.graph());
  session.InitializeVariables();
  EXPECT_THAT(([&] { session.Run({{gradient, Filled(DType::kFloat, {4}, 1)}}, {}, {step}); }),
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("[3]"), HasSubstr("[4]"))));
}

}  // namespace
}  // namespace sluice
