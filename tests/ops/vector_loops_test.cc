// The element-wise loops of each instruction set, against the C library in long double.
#include <cmath>

#include "ops/math/loop_table.h"
#include "tests/ops/run_op.h"
#include "tests/support/each_target.h"

namespace sluice::op_testing {
namespace {

using Exact = long double;

// The special values, and both signs of numbers spread over the whole range.
template <typename T>
std::vector<T> Probes(T fine_step, T coarse_step) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> probes = {Limits::quiet_NaN()};
  const auto add = [&](T x) { probes.insert(probes.end(), {x, -x}); };
  for (const double x : {0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, 88.7, 88.8, 89.4, 709.7, 709.8, 710.4})
    add(static_cast<T>(x));
  for (const T x : {Limits::min(), Limits::max(), Limits::infinity()}) add(x);
  for (T x = Limits::min(); x < Limits::max(); x *= x > 1e-3 && x < 800 ? fine_step : coarse_step) add(x);
  return probes;
}

// Within five epsilons of `wanted`, or of `scale` if that is larger. What is subnormal may be flushed.
template <typename T>
bool IsClose(T found, Exact exact, T scale = 0) {
  using Limits = std::numeric_limits<T>;
  const T wanted = static_cast<T>(exact);
  if (!std::isfinite(wanted)) return found == wanted || (std::isnan(found) && std::isnan(wanted));
  return std::abs(found - wanted) <= 5 * Limits::epsilon() * std::max(std::abs(wanted), scale) + 2 * Limits::min();
}

class VectorLoopTest : public EachTarget {
 protected:
  // Ops keep the loops of the first target that they saw, so these tests list their own.
  void SetUp() override {
    EachTarget::SetUp();
    internal::AddVectorLoops(loops_);
  }

  const internal::LoopEntry& Entry(std::string_view op, DType dtype) {
    return *std::ranges::find(loops_.at(op), dtype, &internal::LoopEntry::operand);
  }

  template <typename T>
  void ExpectUnary(std::string_view op, Exact (*f)(Exact)) {
    const std::vector<T> x = Probes<T>(1.005F, 2.7F);
    std::vector<T> y(x.size());
    Entry(op, kDTypeOf<T>).loop({.in = {{{x.data()}}}, .out = y.data(), .count = std::ssize(x)});
    const T scale = op == "Lgamma";  // It has roots at which no library is relatively exact.
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_TRUE(IsClose(y[i], f(x[i]), scale))
          << op << "(" << x[i] << ") = " << y[i] << ", off by " << y[i] - f(x[i]);
  }

  template <typename T>
  void ExpectBinary(std::string_view op, Exact (*f)(Exact, Exact)) {
    const std::vector<T> x = Probes<T>(1.9F, sizeof(T) == 4 ? 3e3F : 7e21F);
    const int64_t n = std::ssize(x);
    std::vector<T> y(n * n);
    Entry(op, kDTypeOf<T>).loop({.in = {{{x.data(), 0, 1}, {x.data()}}}, .out = y.data(), .count = n, .rows = n});
    for (int64_t i = 0; i < n * n; ++i)
      ASSERT_TRUE(IsClose(y[i], f(x[i / n], x[i % n]))) << op << "(" << x[i / n] << ", " << x[i % n] << ") = " << y[i];
  }

  internal::LoopTable loops_;
};
SLUICE_FOR_EACH_TARGET(VectorLoopTest);

TEST_P(VectorLoopTest, FunctionsOfOneNumberAreRightEverywhere) {
  const std::pair<const char*, Exact (*)(Exact)> functions[] = {
      {"Exp", std::exp},
      {"Expm1", std::expm1},
      {"Log", std::log},
      {"Log1p", std::log1p},
      {"Sin", std::sin},
      {"Cos", std::cos},
      {"Tan", std::tan},
      {"Asin", std::asin},
      {"Acos", std::acos},
      {"Atan", std::atan},
      {"Sinh", std::sinh},
      {"Cosh", std::cosh},
      {"Tanh", std::tanh},
      {"Asinh", std::asinh},
      {"Acosh", std::acosh},
      {"Atanh", std::atanh},
      {"Erf", std::erf},
      {"Erfc", std::erfc},
      {"Lgamma", std::lgamma},
      {"Sqrt", std::sqrt},
      {"Floor", std::floor},
      {"Ceil", std::ceil},
      {"Round", std::nearbyint},
      {"Rsqrt", [](Exact x) { return 1 / std::sqrt(x); }},
      {"Sigmoid", [](Exact x) { return 1 / (1 + std::exp(-x)); }},
      {"Softplus", [](Exact x) { return x > 50 ? x : std::log1p(std::exp(x)); }},
      {"Elu", [](Exact x) { return x < 0 ? std::expm1(x) : x; }},
      {"Relu", [](Exact x) { return x < 0 ? 0 : x; }}};
  for (const auto& [op, f] : functions) {
    ExpectUnary<float>(op, f);
    ExpectUnary<double>(op, f);
  }
}

TEST_P(VectorLoopTest, FunctionsOfTwoNumbersAreRightEverywhere) {
  const std::pair<const char*, Exact (*)(Exact, Exact)> functions[] = {
      {"Pow", std::pow}, {"Atan2", std::atan2}, {"Mod", std::fmod}};
  for (const auto& [op, f] : functions) {
    ExpectBinary<float>(op, f);
    ExpectBinary<double>(op, f);
  }
}

// Every pair of these values, with the first operand repeated along each row, and rows that end inside a vector.
TEST_P(VectorLoopTest, BroadcastsAsTheOpDoesForTheOtherType) {
  const Tensor values = F({0, 1, -1, 0.5, -0.5, 1.5, -2.5, 2, 3, 4, 5, 6, 7, -7, 9, 20, INFINITY, -INFINITY, NAN});
  const int64_t n = values.size();
  for (const auto& [type, other] : {std::pair{DType::kFloat, DType::kDouble}, {DType::kDouble, DType::kFloat}}) {
    const Tensor row = values.Cast(type), column = row.Reshaped({n, 1}), flags = column.Cast(DType::kBool);
    for (const auto& [op, entries] : loops_) {
      if (op == "Cast" || op.starts_with('_')) continue;  // Only plans make those, of float32.
      const internal::LoopEntry& entry = Entry(op, type);
      const Tensor& first = op == "Select" ? flags : column;
      Tensor found(entry.result, {n, n});
      entry.loop({.in = {{{first.data(), 0, 1}, {row.data()}, {column.data(), 0, 1}}},
                  .out = found.mutable_data(),
                  .count = n,
                  .rows = n,
                  .parameter = 0.2F});
      Tensors whole = {first, row, column};
      whole.resize(entry.arity);
      for (Tensor& x : whole) x = RunOp("BroadcastTo", {x.dtype() == DType::kBool ? x : x.Cast(other), L({n, n})});
      EXPECT_THAT(found, IsTensor(RunOp(op, whole).Cast(entry.result))) << op;
    }
  }
}

TEST_P(VectorLoopTest, SixteenBitFloatsConvertAsTheirScalarsDo) {
  const auto check = [&]<typename Narrow>(Narrow) {
    Tensor all(kDTypeOf<Narrow>, {1 << 16});
    for (int bits = 0; Narrow & x : all.mutable_values<Narrow>()) x.bits = bits++;
    const Tensor widened = all.Cast(DType::kFloat);
    // Each number, the tie after it, and the two sides of that tie.
    std::vector<float> probes;
    for (int bits = 0; bits + 1 < 1 << 16; ++bits) {
      const float x = all.values<Narrow>()[bits], next = all.values<Narrow>()[bits + 1], tie = x + (next - x) / 2;
      ASSERT_TRUE(std::isnan(x) ? std::isnan(widened.values<float>()[bits]) : widened.values<float>()[bits] == x);
      probes.insert(probes.end(), {x, tie, std::nextafter(tie, x), std::nextafter(tie, next), x * 1.0004F});
    }
    const Tensor narrowed = Tensor::Borrow(probes, {std::ssize(probes)}).Cast(kDTypeOf<Narrow>);
    for (size_t i = 0; i < probes.size(); ++i) {
      const Narrow found = narrowed.values<Narrow>()[i];
      ASSERT_TRUE(std::isnan(probes[i]) ? std::isnan(static_cast<float>(found)) : found.bits == Narrow(probes[i]).bits)
          << probes[i];
    }
  };
  check(Half());
  check(BFloat16());
}

}  // namespace
}  // namespace sluice::op_testing
