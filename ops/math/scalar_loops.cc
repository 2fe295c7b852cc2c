// Element-wise ops, one element at a time: for the types and functions that vector_loops.cc leaves.
#include <algorithm>
#include <cmath>

#include "ops/math/lister.h"

namespace sluice::internal {
namespace {

namespace f = formula;

using Complex = std::complex<double>;
using Double = TypeList<double>;
using Integers = TypeList<int32_t, int64_t, uint64_t>;
// These three leave float to the vector loops.
using Inexact = TypeList<double, Complex>;
using Reals = Integers::With<double>;
using Numbers = Reals::With<Complex>;

// Cycles for a block.
constexpr int kCheap = 24, kDivision = 120, kLibrary = 500;

template <typename T>
T Quotient(T x, T y) {
  if (y == 0) throw InvalidArgument("integer division by zero");
  return std::is_signed_v<T> && y == T(-1) ? Negate(x) : x / y;
}

template <typename T>
T Remainder(T x, T y) {
  return T(Wrapping(x) - Wrapping(Quotient(x, y)) * Wrapping(y));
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
    return ScalarLoop<f::Pow, float, float>(a);
  }
  static const ElementFunction square = ElementFunction::Of("Square", DType::kFloat);
  static const ElementFunction cube = ElementFunction::Of("_Cube", DType::kFloat);
  LoopArgs args = a;
  const ElementFunction& power = exponent == 2 ? square : cube;
  power(args);
}

void AddArithmetic(Lister& list) {
  list.Binary<f::Add, f::Sub, f::Mul>(Numbers(), kCheap);
  list.Binary("Add", TypeList<String>(), kLibrary,
              [](const String& x, const String& y) { return String(std::string(x.view()).append(y.view())); });
  list.Binary<f::Maximum, f::Minimum, f::SquaredDifference>(Reals(), kCheap);
  list.Binary("SquaredDifference", TypeList<Complex>(), kCheap,
              [](Complex x, Complex y) { return Complex(std::norm(x - y)); });
  list.Ternary("ClipByValue", Reals(), kCheap, f::ClipByValue());
  list.Unary<f::Neg, f::Square>(Numbers(), kCheap);
  list.Unary<f::Abs, f::Sign>(Reals(), kCheap);
  list.Unary("Sign", TypeList<Complex>(), kLibrary, [](Complex x) { return x == 0.0 ? x : x / std::abs(x); });

  list.Binary<f::Div, f::DivNoNan, f::Xdivy>(Inexact(), kDivision);
  list.Binary<f::MulNoNan>(Inexact(), kCheap);
  list.Binary<f::Xlogy, f::Pow>(Inexact(), kLibrary);
  list.Binary<f::TruncateDiv>(Floats(), kDivision);
  list.Binary<f::FloorDiv>(Double(), kDivision);
  list.Binary<f::Mod, f::FloorMod>(Floats(), kLibrary);
  list.Unary<f::Reciprocal>(Inexact(), kDivision);
  list.Unary<f::Floor, f::Ceil, f::Round>(Double(), kDivision);

  for (const char* op : {"Div", "TruncateDiv"}) {
    list.Binary(op, Integers(), kDivision, [](auto x, auto y) { return Quotient(x, y); });
  }
  list.Binary("FloorDiv", Integers(), kDivision,
              []<typename T>(T x, T y) { return T(Quotient(x, y) - RoundedUp(Remainder(x, y), y)); });
  list.Binary("Mod", Integers(), kLibrary, [](auto x, auto y) { return Remainder(x, y); });
  list.Binary("FloorMod", Integers(), kLibrary, [](auto x, auto y) { return Floored(Remainder(x, y), y); });
  list.Binary("Pow", Integers(), kDivision, [](auto x, auto y) { return IntegerPower(x, y); });
  list.Unary("Reciprocal", Integers(), kDivision, []<typename T>(T x) { return Quotient(T(1), x); });
  list.Unary("Round", Integers(), kCheap, [](auto x) { return x; });
}

void AddTranscendentals(Lister& list) {
  using All = Inexact::With<float>;
  list.Unary<f::Sqrt, f::Rsqrt>(Inexact(), kDivision);
  list.Unary<f::Exp, f::Log, f::Tanh>(Inexact(), kLibrary);
  list.Unary<f::Expm1, f::Log1p, f::Erf, f::Erfc>(Double(), kLibrary);
  list.Unary("Expm1", TypeList<Complex>(), kLibrary, [](Complex x) { return std::exp(x) - 1.0; });
  list.Unary("Log1p", TypeList<Complex>(), kLibrary, [](Complex x) { return std::log(x + 1.0); });
  list.Unary<f::Sin, f::Cos>(All(), kLibrary);
  list.Unary("Tan", All(), kLibrary, [](auto x) { return std::tan(x); });
  list.Unary("Asin", All(), kLibrary, [](auto x) { return std::asin(x); });
  list.Unary("Acos", All(), kLibrary, [](auto x) { return std::acos(x); });
  list.Unary("Atan", All(), kLibrary, [](auto x) { return std::atan(x); });
  list.Unary("Sinh", All(), kLibrary, [](auto x) { return std::sinh(x); });
  list.Unary("Cosh", All(), kLibrary, [](auto x) { return std::cosh(x); });
  list.Unary("Asinh", All(), kLibrary, [](auto x) { return std::asinh(x); });
  list.Unary("Acosh", All(), kLibrary, [](auto x) { return std::acosh(x); });
  list.Unary("Atanh", All(), kLibrary, [](auto x) { return std::atanh(x); });
  list.Binary("Xlog1py", Floats(), kLibrary, []<typename T>(T x, T y) { return x == 0 ? T(0) : x * std::log1p(y); });
  list.Binary("Xlog1py", TypeList<Complex>(), kLibrary, [](Complex x, Complex y) { return f::Xlogy()(x, y + 1.0); });
  list.Binary("NextAfter", Floats(), kDivision, [](auto x, auto y) { return std::nextafter(x, y); });
  list.Binary("Atan2", Floats(), kLibrary, [](auto y, auto x) { return std::atan2(y, x); });
}

void AddActivations(Lister& list) {
  list.Unary<f::Relu, f::Relu6>(Reals(), kCheap);
  list.Unary<f::LeakyRelu, f::Softsign>(Double(), kCheap);
  list.Unary<f::Elu, f::Selu, f::Softplus>(Double(), kLibrary);
  list.Unary<f::Sigmoid>(Inexact(), kLibrary);

  list.Binary<f::ReluGrad, f::Relu6Grad>(Reals(), kCheap);
  list.Binary<f::LeakyReluGrad, f::EluGrad, f::SeluGrad, f::SigmoidGrad, f::TanhGrad>(Double(), kCheap);
  list.Binary<f::SoftsignGrad, f::SqrtGrad, f::RsqrtGrad, f::ReciprocalGrad>(Double(), kDivision);
  list.Binary<f::SoftplusGrad>(Double(), kLibrary);

  // For complex numbers, the last three multiply by the conjugate of the derivative.
  using C = Complex;
  const auto add = [&](std::string_view op, auto formula) { list.Binary(op, TypeList<C>(), kDivision, formula); };
  add("SigmoidGrad", [](C y, C dy) { return dy * y * (1.0 - y); });
  add("TanhGrad", [](C y, C dy) { return dy * (1.0 - y * y); });
  add("SqrtGrad", [](C y, C dy) { return dy == 0.0 ? dy : 0.5 * dy / std::conj(y); });
  add("RsqrtGrad", [](C y, C dy) { return dy == 0.0 ? dy : -0.5 * dy * std::conj(y * y * y); });
  add("ReciprocalGrad", [](C y, C dy) { return dy == 0.0 ? dy : -dy * std::conj(y * y); });
}

void AddLogic(Lister& list) {
  list.Binary<f::Equal, f::NotEqual>(Numbers::With<bool, String>(), kCheap);
  list.Binary<f::Less, f::LessEqual, f::Greater, f::GreaterEqual>(Reals(), kCheap);
  list.Binary("ApproximateEqual", Floats(), kCheap,
              [](auto x, auto y, Parameter tolerance) { return std::abs(x - y) < tolerance.value; });
  list.Binary<f::LogicalAnd, f::LogicalOr>(TypeList<bool>(), kCheap);
  list.Unary<f::LogicalNot>(TypeList<bool>(), kCheap);
  list.Unary<f::IsFinite, f::IsInf, f::IsNan>(Double(), kCheap);
  list.Conditional("Select", TypeList<uint8_t, uint16_t, uint64_t, Complex, String, Handle>(), kCheap, f::Select());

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
