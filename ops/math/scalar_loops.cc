// Element-wise ops, one element at a time: for the types and functions that vector_loops.cc leaves.
#include <algorithm>
#include <cmath>

#include "ops/math/activation_constants.h"
#include "ops/math/loop_table.h"
#include "sluice/dispatch.h"

namespace sluice::internal {
namespace {

using Complex = std::complex<double>;
using Double = TypeList<double>;
using Floats = TypeList<double, float>;
using Integers = TypeList<int32_t, int64_t, uint64_t>;
// These three leave float to the vector loops.
using Inexact = TypeList<double, Complex>;
using Reals = Integers::With<double>;
using Numbers = Reals::With<Complex>;

// Cycles for a block.
constexpr int kCheap = 24, kDivision = 120, kLibrary = 500;

// Stands for LoopArgs::parameter, as the last argument of a function.
struct Parameter {
  float value;
};

template <typename F, typename... In>
auto Call(Parameter parameter, const In&... in) {
  if constexpr (std::is_invocable_v<F, In...>) {
    return F()(in...);
  } else {
    return F()(in..., parameter);
  }
}

template <typename F, typename... In>
void ScalarLoop(const LoopArgs& a) {
  [&]<size_t... kI>(std::index_sequence<kI...>) {
    auto* out = static_cast<decltype(Call<F>({}, In()...))*>(a.out);
    const int64_t count = a.count, steps[] = {a.in[kI].step...};
    for (int64_t row = 0; row < a.rows; ++row, out += count) {
      const void* const in[] = {static_cast<const In*>(a.in[kI].data) + row * a.in[kI].row_step...};
      for (int64_t i = 0; i < count; ++i) {
        out[i] = Call<F>({a.parameter}, static_cast<const In*>(in[kI])[i * steps[kI]]...);
      }
    }
  }(std::index_sequence_for<In...>());
}

class Lister {
 public:
  explicit Lister(LoopTable& table) : table_(table) {}

  template <typename... Ts, typename F>
  void Unary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Binary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Ternary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Conditional(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, bool, Ts, Ts>(op, cycles), ...);
  }

 private:
  template <typename F, typename T, typename... In>
  void Add(std::string_view op, int cycles) {
    Add(op, {kDTypeOf<T>, kDTypeOf<decltype(Call<F>({}, In()...))>, sizeof...(In), cycles, ScalarLoop<F, In...>});
  }
  [[gnu::noinline]] void Add(std::string_view op, LoopEntry entry) { table_[op].push_back(entry); }

  LoopTable& table_;
};

// Integers overflow as unsigned ones do.
template <typename T>
ComputeType<T> Wrapping(T x) {
  return static_cast<ComputeType<T>>(x);
}
template <typename T>
T Negate(T x) {
  return T(-Wrapping(x));
}
template <typename T>
bool IsNegative(T x) {
  return std::less<T>()(x, 0);
}

// NaN passes through these.
template <typename T>
T Maximum(T x, T y) {
  return x < y || y != y ? y : x;
}
template <typename T>
T Minimum(T x, T y) {
  return y < x || y != y ? y : x;
}

template <typename T>
T Quotient(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (y == 0) throw InvalidArgument("integer division by zero");
    if (std::is_signed_v<T> && y == T(-1)) return Negate(x);
  }
  return x / y;
}

template <typename T>
T Remainder(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return T(Wrapping(x) - Wrapping(Quotient(x, y)) * Wrapping(y));
  } else {
    return std::fmod(x, y);
  }
}

// Whether a division that left `remainder` was rounded up.
template <typename T>
bool RoundedUp(T remainder, T y) {
  return remainder != 0 && IsNegative(remainder) != IsNegative(y);
}

template <typename T>
T IntegerPower(T base, T exponent) {
  if (IsNegative(exponent)) throw InvalidArgument("an integer can't be raised to the negative power ", exponent);
  ComputeType<T> result = 1;
  for (ComputeType<T> square = base; exponent != 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return T(result);
}

// Squares and cubes are by far the commonest powers, and pow takes fifty times as long.
void FloatPowerLoop(const LoopArgs& a) {
  const LoopArgs::Source& y = a.in[1];
  const float exponent = y.step == 0 && y.row_step == 0 ? *static_cast<const float*>(y.data) : 0;
  if (exponent != 2 && exponent != 3) {
    return ScalarLoop<decltype([](float x, float y) { return std::pow(x, y); }), float, float>(a);
  }
  static const ElementFunction square = ElementFunction::Of("Square", DType::kFloat);
  static const ElementFunction cube = ElementFunction::Of("_Cube", DType::kFloat);
  LoopArgs args = a;
  (exponent == 2 ? square : cube)(args);
}

void AddArithmetic(Lister& list) {
  list.Binary("Add", Numbers(), kCheap, []<typename T>(T x, T y) { return T(Wrapping(x) + Wrapping(y)); });
  list.Binary("Add", TypeList<String>(), kLibrary,
              [](const String& x, const String& y) { return String(std::string(x.view()).append(y.view())); });
  list.Binary("Sub", Numbers(), kCheap, []<typename T>(T x, T y) { return T(Wrapping(x) - Wrapping(y)); });
  list.Binary("Mul", Numbers(), kCheap, []<typename T>(T x, T y) { return T(Wrapping(x) * Wrapping(y)); });
  list.Binary("Div", Numbers(), kDivision, [](auto x, auto y) { return Quotient(x, y); });
  list.Binary("TruncateDiv", Integers(), kDivision, [](auto x, auto y) { return Quotient(x, y); });
  list.Binary("TruncateDiv", Floats(), kDivision, [](auto x, auto y) { return std::trunc(x / y); });
  list.Binary("FloorDiv", Integers(), kDivision,
              []<typename T>(T x, T y) { return T(Quotient(x, y) - RoundedUp(Remainder(x, y), y)); });
  list.Binary("FloorDiv", Double(), kDivision, [](double x, double y) { return std::floor(x / y); });
  list.Binary("Mod", Reals::With<float>(), kLibrary, [](auto x, auto y) { return Remainder(x, y); });
  list.Binary("FloorMod", Reals::With<float>(), kLibrary, [](auto x, auto y) {
    const auto remainder = Remainder(x, y);
    return RoundedUp(remainder, y) ? remainder + y : remainder;
  });
  list.Binary("DivNoNan", Inexact(), kDivision, []<typename T>(T x, T y) { return y == T(0) ? T(0) : x / y; });
  list.Binary("MulNoNan", Inexact(), kCheap, []<typename T>(T x, T y) { return y == T(0) ? T(0) : x * y; });
  list.Binary("Xdivy", Inexact(), kDivision, []<typename T>(T x, T y) { return x == T(0) ? T(0) : x / y; });
  list.Binary("Xlogy", Inexact(), kLibrary, []<typename T>(T x, T y) { return x == T(0) ? T(0) : x * std::log(y); });
  list.Binary("Pow", Inexact(), kLibrary, [](auto x, auto y) { return std::pow(x, y); });
  list.Binary("Pow", Integers(), kDivision, [](auto x, auto y) { return IntegerPower(x, y); });
  list.Binary("Maximum", Reals(), kCheap, [](auto x, auto y) { return Maximum(x, y); });
  list.Binary("Minimum", Reals(), kCheap, [](auto x, auto y) { return Minimum(x, y); });
  list.Binary("SquaredDifference", Reals(), kCheap,
              []<typename T>(T x, T y) { return T((Wrapping(x) - Wrapping(y)) * (Wrapping(x) - Wrapping(y))); });
  list.Binary("SquaredDifference", TypeList<Complex>(), kCheap,
              [](Complex x, Complex y) { return Complex(std::norm(x - y)); });
  list.Ternary("ClipByValue", Reals(), kCheap,
               [](auto x, auto low, auto high) { return Maximum(Minimum(x, high), low); });

  list.Unary("Neg", Numbers(), kCheap, [](auto x) { return Negate(x); });
  list.Unary("Abs", Integers(), kCheap, [](auto x) { return IsNegative(x) ? Negate(x) : x; });
  list.Unary("Abs", Double(), kCheap, [](double x) { return std::abs(x); });
  list.Unary("Sign", Reals(), kCheap, []<typename T>(T x) { return x != x ? x : T((x > 0) - IsNegative(x)); });
  list.Unary("Sign", TypeList<Complex>(), kLibrary, [](Complex x) { return x == 0.0 ? x : x / std::abs(x); });
  list.Unary("Square", Numbers(), kCheap, []<typename T>(T x) { return T(Wrapping(x) * Wrapping(x)); });
  list.Unary("Reciprocal", Numbers(), kDivision, []<typename T>(T x) { return Quotient(T(1), x); });
  list.Unary("Floor", Double(), kDivision, [](double x) { return std::floor(x); });
  list.Unary("Ceil", Double(), kDivision, [](double x) { return std::ceil(x); });
  list.Unary("Round", Double(), kDivision, [](double x) { return std::nearbyint(x); });
  list.Unary("Round", Integers(), kCheap, [](auto x) { return x; });
}

void AddTranscendentals(Lister& list) {
  using All = Inexact::With<float>;
  list.Unary("Sqrt", Inexact(), kDivision, [](auto x) { return std::sqrt(x); });
  list.Unary("Rsqrt", Inexact(), kDivision, [](auto x) { return 1.0 / std::sqrt(x); });
  list.Unary("Exp", Inexact(), kLibrary, [](auto x) { return std::exp(x); });
  list.Unary("Log", Inexact(), kLibrary, [](auto x) { return std::log(x); });
  list.Unary("Expm1", Double(), kLibrary, [](double x) { return std::expm1(x); });
  list.Unary("Expm1", TypeList<Complex>(), kLibrary, [](Complex x) { return std::exp(x) - 1.0; });
  list.Unary("Log1p", Double(), kLibrary, [](double x) { return std::log1p(x); });
  list.Unary("Log1p", TypeList<Complex>(), kLibrary, [](Complex x) { return std::log(x + 1.0); });
  list.Unary("Sin", All(), kLibrary, [](auto x) { return std::sin(x); });
  list.Unary("Cos", All(), kLibrary, [](auto x) { return std::cos(x); });
  list.Unary("Tan", All(), kLibrary, [](auto x) { return std::tan(x); });
  list.Unary("Asin", All(), kLibrary, [](auto x) { return std::asin(x); });
  list.Unary("Acos", All(), kLibrary, [](auto x) { return std::acos(x); });
  list.Unary("Atan", All(), kLibrary, [](auto x) { return std::atan(x); });
  list.Unary("Sinh", All(), kLibrary, [](auto x) { return std::sinh(x); });
  list.Unary("Cosh", All(), kLibrary, [](auto x) { return std::cosh(x); });
  list.Unary("Tanh", Inexact(), kLibrary, [](auto x) { return std::tanh(x); });
  list.Unary("Asinh", All(), kLibrary, [](auto x) { return std::asinh(x); });
  list.Unary("Acosh", All(), kLibrary, [](auto x) { return std::acosh(x); });
  list.Unary("Atanh", All(), kLibrary, [](auto x) { return std::atanh(x); });
  list.Unary("Erf", Double(), kLibrary, [](double x) { return std::erf(x); });
  list.Unary("Erfc", Floats(), kLibrary, [](auto x) { return std::erfc(x); });
  list.Binary("Atan2", Floats(), kLibrary, [](auto y, auto x) { return std::atan2(y, x); });
}

void AddActivations(Lister& list) {
  list.Unary("Relu", Reals(), kCheap, []<typename T>(T x) { return std::max(x, T(0)); });
  list.Unary("Relu6", Reals(), kCheap, []<typename T>(T x) { return std::clamp(x, T(0), T(6)); });
  list.Unary("LeakyRelu", Double(), kCheap, [](double x, Parameter alpha) { return x > 0 ? x : x * alpha.value; });
  list.Unary("Elu", Double(), kLibrary, [](double x) { return x < 0 ? std::expm1(x) : x; });
  list.Unary("Selu", Double(), kLibrary, [](double x) { return x < 0 ? kSeluFloor * std::expm1(x) : kSeluScale * x; });
  list.Unary("Sigmoid", Inexact(), kLibrary, [](auto x) { return 1.0 / (1.0 + std::exp(-x)); });
  list.Unary("Softplus", Double(), kLibrary,
             [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
  list.Unary("Softsign", Double(), kDivision, [](double x) { return x / (1 + std::abs(x)); });

  list.Binary("ReluGrad", Reals(), kCheap, [](auto dy, auto x) { return dy * (x > 0); });
  list.Binary("Relu6Grad", Reals(), kCheap, [](auto dy, auto x) { return dy * (x > 0 && x < 6); });
  list.Binary("LeakyReluGrad", Double(), kCheap,
              [](double dy, double x, Parameter alpha) { return x > 0 ? dy : dy * alpha.value; });
  list.Binary("EluGrad", Double(), kCheap, [](double dy, double y) { return y < 0 ? dy * (y + 1) : dy; });
  list.Binary("SeluGrad", Double(), kCheap,
              [](double dy, double y) { return dy * (y < 0 ? y + kSeluFloor : kSeluScale); });
  list.Binary("SoftplusGrad", Double(), kLibrary, [](double dy, double x) { return dy / (1 + std::exp(-x)); });
  list.Binary("SoftsignGrad", Double(), kDivision,
              [](double dy, double x) { return dy / ((1 + std::abs(x)) * (1 + std::abs(x))); });
  list.Binary("SigmoidGrad", Double(), kCheap, [](double y, double dy) { return dy * y * (1 - y); });
  list.Binary("TanhGrad", Double(), kCheap, [](double y, double dy) { return dy * (1 - y * y); });
  list.Binary("SqrtGrad", Double(), kDivision, [](double y, double dy) { return dy == 0 ? 0 : 0.5 * dy / y; });
  list.Binary("RsqrtGrad", Double(), kCheap,
              [](double y, double dy) { return dy == 0 ? 0 : -0.5 * (dy * y) * (y * y); });
  list.Binary("ReciprocalGrad", Double(), kCheap, [](double y, double dy) { return dy == 0 ? 0 : -dy * y * y; });
}

void AddLogic(Lister& list) {
  using Comparable = Numbers::With<bool, String>;
  using Bool = TypeList<bool>;
  list.Binary("Equal", Comparable(), kCheap, std::equal_to());
  list.Binary("NotEqual", Comparable(), kCheap, std::not_equal_to());
  list.Binary("Less", Reals(), kCheap, std::less());
  list.Binary("LessEqual", Reals(), kCheap, std::less_equal());
  list.Binary("Greater", Reals(), kCheap, std::greater());
  list.Binary("GreaterEqual", Reals(), kCheap, std::greater_equal());
  list.Binary("LogicalAnd", Bool(), kCheap, [](bool x, bool y) -> bool { return x & y; });
  list.Binary("LogicalOr", Bool(), kCheap, [](bool x, bool y) -> bool { return x | y; });
  list.Unary("LogicalNot", Bool(), kCheap, std::logical_not());
  list.Unary("IsFinite", Double(), kCheap, [](double x) { return std::isfinite(x); });
  list.Unary("IsInf", Double(), kCheap, [](double x) { return std::isinf(x); });
  list.Unary("IsNan", Double(), kCheap, [](double x) { return std::isnan(x); });
  list.Conditional("Select", TypeList<uint8_t, uint16_t, uint64_t, Complex, String, Handle>(), kCheap,
                   [](bool condition, const auto& x, const auto& y) { return condition ? x : y; });

  list.Binary("BitwiseAnd", Integers(), kCheap, std::bit_and());
  list.Binary("BitwiseOr", Integers(), kCheap, std::bit_or());
  list.Binary("BitwiseXor", Integers(), kCheap, std::bit_xor());
  list.Unary("Invert", Integers(), kCheap, std::bit_not());
  list.Binary("LeftShift", Integers(), kCheap, []<typename T>(T x, T y, Parameter bits) {
    return T(Wrapping(x) << std::clamp(y, T(0), T(bits.value - 1)));
  });
  list.Binary("RightShift", Integers(), kCheap,
              []<typename T>(T x, T y, Parameter bits) { return T(x >> std::clamp(y, T(0), T(bits.value - 1))); });

  // Loop counters and shapes go back and forth between these.
  list.Unary("Cast", TypeList<int32_t>(), kCheap, [](int32_t x) { return int64_t{x}; });
  list.Unary("Cast", TypeList<int64_t>(), kCheap, [](int64_t x) { return static_cast<int32_t>(x); });
}

}  // namespace

void AddScalarLoops(LoopTable& table) {
  Lister list(table);
  AddArithmetic(list);
  AddTranscendentals(list);
  AddActivations(list);
  AddLogic(list);
  table["Pow"].push_back({DType::kFloat, DType::kFloat, 2, kDivision, FloatPowerLoop});
}

}  // namespace sluice::internal
