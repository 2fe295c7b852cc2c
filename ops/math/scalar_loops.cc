// Element-wise ops, one element at a time: for the types and functions that vector_loops.cc and block_loops.cc leave.
#include <algorithm>
#include <cmath>

#include "ops/math/lister.h"

namespace sluice::internal {
namespace {

namespace f = formula;

using Complex = std::complex<double>;
using Integers = TypeList<int32_t, int64_t, uint64_t>;
using Longs = TypeList<int64_t, uint64_t>;
using Complexes = TypeList<Complex>;
// These two leave the signed integers to the block loops.
using Unsigned = TypeList<uint64_t>;
using Numbers = Unsigned::With<Complex>;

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

void AddArithmetic(Lister& list) {
  list.Binary<f::Add, f::Sub, f::Mul>(Unsigned(), kCheap);
  list.Binary("Add", TypeList<String>(), kLibrary,
              [](const String& x, const String& y) { return String(std::string(x.view()).append(y.view())); });
  list.Binary<f::Maximum, f::Minimum, f::SquaredDifference>(Unsigned(), kCheap);
  list.Binary("SquaredDifference", Complexes(), kCheap, [](Complex x, Complex y) { return Complex(std::norm(x - y)); });
  list.Ternary("ClipByValue", Unsigned(), kCheap, f::ClipByValue());
  list.Unary<f::Neg, f::Square, f::Abs, f::Sign>(Unsigned(), kCheap);
  list.Unary("Sign", Complexes(), kLibrary, [](Complex x) { return x == 0.0 ? x : x / std::abs(x); });

  list.Binary<f::Div, f::DivNoNan, f::Xdivy>(Complexes(), kDivision);
  list.Binary<f::MulNoNan>(Complexes(), kCheap);
  list.Binary<f::Xlogy, f::Pow>(Complexes(), kLibrary);
  list.Unary<f::Reciprocal>(Complexes(), kDivision);

  for (const char* op : {"Div", "TruncateDiv"}) {
    list.Binary(op, Longs(), kDivision, [](auto x, auto y) { return Quotient(x, y); });
  }
  list.Binary("FloorDiv", Longs(), kDivision,
              []<typename T>(T x, T y) { return T(Quotient(x, y) - RoundedUp(Remainder(x, y), y)); });
  list.Binary("Mod", Longs(), kLibrary, [](auto x, auto y) { return Remainder(x, y); });
  list.Binary("FloorMod", Longs(), kLibrary, [](auto x, auto y) { return Floored(Remainder(x, y), y); });
  list.Binary("Pow", Integers(), kDivision, [](auto x, auto y) { return IntegerPower(x, y); });
  list.Unary("Reciprocal", Integers(), kDivision, []<typename T>(T x) { return Quotient(T(1), x); });
  list.Unary("Round", Integers(), kCheap, [](auto x) { return x; });
}

void AddTranscendentals(Lister& list) {
  list.Unary<f::Sqrt, f::Rsqrt>(Complexes(), kDivision);
  list.Unary<f::Log, f::Tanh>(Complexes(), kLibrary);
  list.Unary("Expm1", Complexes(), kLibrary, [](Complex x) { return std::exp(x) - 1.0; });
  list.Unary("Log1p", Complexes(), kLibrary, [](Complex x) { return std::log(x + 1.0); });
  list.Unary<f::Sin, f::Cos>(Complexes(), kLibrary);
  list.Unary("Tan", Complexes(), kLibrary, [](auto x) { return std::tan(x); });
  list.Unary("Asin", Complexes(), kLibrary, [](auto x) { return std::asin(x); });
  list.Unary("Acos", Complexes(), kLibrary, [](auto x) { return std::acos(x); });
  list.Unary("Atan", Complexes(), kLibrary, [](auto x) { return std::atan(x); });
  list.Unary("Sinh", Complexes(), kLibrary, [](auto x) { return std::sinh(x); });
  list.Unary("Cosh", Complexes(), kLibrary, [](auto x) { return std::cosh(x); });
  list.Unary("Asinh", Complexes(), kLibrary, [](auto x) { return std::asinh(x); });
  list.Unary("Acosh", Complexes(), kLibrary, [](auto x) { return std::acosh(x); });
  list.Unary("Atanh", Complexes(), kLibrary, [](auto x) { return std::atanh(x); });
  list.Binary("Xlog1py", Complexes(), kLibrary, [](Complex x, Complex y) { return f::Xlogy()(x, y + 1.0); });
  list.Binary("NextAfter", Floats(), kDivision, [](auto x, auto y) { return std::nextafter(x, y); });
}

void AddActivations(Lister& list) {
  list.Unary<f::Relu, f::Relu6>(Unsigned(), kCheap);
  list.Unary<f::Sigmoid>(Complexes(), kLibrary);

  list.Binary<f::ReluGrad, f::Relu6Grad>(Unsigned(), kCheap);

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
  list.Binary<f::Equal, f::NotEqual>(Numbers::With<String>(), kCheap);
  list.Binary<f::Less, f::LessEqual, f::Greater, f::GreaterEqual>(Unsigned(), kCheap);
  list.Binary("ApproximateEqual", Floats(), kCheap,
              [](auto x, auto y, Parameter tolerance) { return std::abs(x - y) < tolerance.value; });
  list.Conditional("Select", TypeList<Complex, String, Handle>(), kCheap, f::Select());

  list.Binary("BitwiseAnd", Unsigned(), kCheap, std::bit_and());
  list.Binary("BitwiseOr", Unsigned(), kCheap, std::bit_or());
  list.Binary("BitwiseXor", Unsigned(), kCheap, std::bit_xor());
  list.Unary("Invert", Unsigned(), kCheap, std::bit_not());
  list.Binary("LeftShift", Integers(), kCheap, []<typename T>(T x, T y, Parameter bits) {
    return T(Wrapping(x) << std::clamp(y, T(0), T(bits.value - 1)));
  });
  list.Binary("RightShift", Integers(), kCheap,
              []<typename T>(T x, T y, Parameter bits) { return T(x >> std::clamp(y, T(0), T(bits.value - 1))); });
}

}  // namespace

void AddScalarLoops(LoopTable& table) {
  Lister list(table);
  AddArithmetic(list);
  AddTranscendentals(list);
  AddActivations(list);
  AddLogic(list);
}

}  // namespace sluice::internal
