// What each element-wise op does to one element, written once for every kind of number T: the CPU's scalars and
// vectors, and a GPU's scalars. formulas.h and vector_formulas-inl.h each include it, inside a namespace that has the
// functions which it calls, with SLUICE_FORMULA_FUNCTION defined as the qualifier of functions.
//
// A vector can't branch, so a choice is If(condition, x, y) or ZeroIf(condition, x), and T(condition) is 1 or 0.

// Selu(x) is kSeluScale * x above zero, and tends to -kSeluFloor below.
inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluFloor = 1.7580993408473768;

// NaN passes through these.
template <typename T>
SLUICE_FORMULA_FUNCTION T Larger(T x, T y) {
  return If(x < y || IsUnordered(y), y, x);
}
template <typename T>
SLUICE_FORMULA_FUNCTION T Smaller(T x, T y) {
  return If(y < x || IsUnordered(y), y, x);
}

// Named types, since nvcc can't pass a lambda from one kernel template to another.
#define SLUICE_FORMULA(op, operands, ...)                    \
  struct op {                                                \
    static constexpr const char* kOp = #op;                  \
    template <typename T>                                    \
    SLUICE_FORMULA_FUNCTION auto operator() operands const { \
      return __VA_ARGS__;                                    \
    }                                                        \
  }

// clang-format off
SLUICE_FORMULA(Add, (T x, T y), T(Wrapping(x) + Wrapping(y)));
SLUICE_FORMULA(Sub, (T x, T y), T(Wrapping(x) - Wrapping(y)));
SLUICE_FORMULA(Mul, (T x, T y), T(Wrapping(x) * Wrapping(y)));
SLUICE_FORMULA(Maximum, (T x, T y), Larger(x, y));
SLUICE_FORMULA(Minimum, (T x, T y), Smaller(x, y));
SLUICE_FORMULA(SquaredDifference, (T x, T y), T((Wrapping(x) - Wrapping(y)) * (Wrapping(x) - Wrapping(y))));
SLUICE_FORMULA(ClipByValue, (T x, T low, T high), Larger(Smaller(x, high), low));
SLUICE_FORMULA(Neg, (T x), T(-Wrapping(x)));
SLUICE_FORMULA(Abs, (T x), Magnitude(x));
SLUICE_FORMULA(Sign, (T x), If(IsUnordered(x), x, T(T(x > 0) - T(IsNegative(x)))));
SLUICE_FORMULA(Square, (T x), T(Wrapping(x) * Wrapping(x)));
SLUICE_FORMULA(Cube, (T x), T(Wrapping(x) * Wrapping(x) * Wrapping(x)));

// Not for integers, whose divisions can fail.
SLUICE_FORMULA(Div, (T x, T y), x / y);
SLUICE_FORMULA(TruncateDiv, (T x, T y), std::trunc(x / y));
SLUICE_FORMULA(FloorDiv, (T x, T y), floor(x / y));
SLUICE_FORMULA(Mod, (T x, T y), std::fmod(x, y));
SLUICE_FORMULA(FloorMod, (T x, T y), Floored<T>(std::fmod(x, y), y));
SLUICE_FORMULA(DivNoNan, (T x, T y), ZeroIf(y == T(0), x / y));
SLUICE_FORMULA(MulNoNan, (T x, T y), ZeroIf(y == T(0), x * y));
SLUICE_FORMULA(Xdivy, (T x, T y), ZeroIf(x == T(0), x / y));
SLUICE_FORMULA(Xlogy, (T x, T y), ZeroIf(x == T(0), x * log(y)));
SLUICE_FORMULA(Pow, (T x, T y), std::pow(x, y));
SLUICE_FORMULA(Reciprocal, (T x), T(1) / x);
SLUICE_FORMULA(Floor, (T x), floor(x));
SLUICE_FORMULA(Ceil, (T x), ceil(x));
SLUICE_FORMULA(Round, (T x), nearbyint(x));

SLUICE_FORMULA(Sqrt, (T x), sqrt(x));
SLUICE_FORMULA(Rsqrt, (T x), T(1) / sqrt(x));
SLUICE_FORMULA(Exp, (T x), exp(x));
SLUICE_FORMULA(Expm1, (T x), expm1(x));
SLUICE_FORMULA(Log, (T x), log(x));
SLUICE_FORMULA(Log1p, (T x), log1p(x));
SLUICE_FORMULA(Sin, (T x), std::sin(x));
SLUICE_FORMULA(Cos, (T x), std::cos(x));
SLUICE_FORMULA(Tanh, (T x), tanh(x));
SLUICE_FORMULA(Erf, (T x), erf(x));
SLUICE_FORMULA(Erfc, (T x), erfc(x));

SLUICE_FORMULA(Relu, (T x), ZeroIf(x < 0, x));
SLUICE_FORMULA(Relu6, (T x), If(x > 6, T(6), Relu()(x)));
SLUICE_FORMULA(LeakyRelu, (T x, Parameter alpha), If(x > 0, x, x * alpha.value));
SLUICE_FORMULA(Elu, (T x), If(x < 0, Expm1OfNegative(x), x));
SLUICE_FORMULA(Selu, (T x), Elu()(x) * If(x < 0, T(kSeluFloor), T(kSeluScale)));
SLUICE_FORMULA(Sigmoid, (T x), T(1) / OnePlusExpOfMinus(x));
SLUICE_FORMULA(Softplus, (T x), Relu()(x) + log1p(exp(-Magnitude(x))));
SLUICE_FORMULA(Softsign, (T x), x / (1 + Magnitude(x)));

SLUICE_FORMULA(ReluGrad, (T dy, T x), T(dy * T(x > 0)));
SLUICE_FORMULA(Relu6Grad, (T dy, T x), T(dy * T(x > 0 && x < 6)));
SLUICE_FORMULA(LeakyReluGrad, (T dy, T x, Parameter alpha), If(x > 0, dy, dy * alpha.value));
SLUICE_FORMULA(EluGrad, (T dy, T y), If(y < 0, dy * (y + 1), dy));
SLUICE_FORMULA(SeluGrad, (T dy, T y), dy * If(y < 0, y + T(kSeluFloor), T(kSeluScale)));
SLUICE_FORMULA(SoftplusGrad, (T dy, T x), dy / (1 + exp(-x)));
SLUICE_FORMULA(SoftsignGrad, (T dy, T x), dy / Square()(1 + Magnitude(x)));
SLUICE_FORMULA(SigmoidGrad, (T y, T dy), dy * y * (1 - y));
SLUICE_FORMULA(TanhGrad, (T y, T dy), dy * (1 - y * y));
// These three have infinite slopes at zero, which must not turn a gradient of zero into NaN.
SLUICE_FORMULA(SqrtGrad, (T y, T dy), ZeroIf(dy == 0, T(0.5) * dy / y));
SLUICE_FORMULA(RsqrtGrad, (T y, T dy), ZeroIf(dy == 0, T(-0.5) * (dy * y) * (y * y)));
SLUICE_FORMULA(ReciprocalGrad, (T y, T dy), ZeroIf(dy == 0, -dy * y * y));

SLUICE_FORMULA(Equal, (const T& x, const T& y), x == y);
SLUICE_FORMULA(NotEqual, (const T& x, const T& y), x != y);
SLUICE_FORMULA(Less, (T x, T y), x < y);
SLUICE_FORMULA(LessEqual, (T x, T y), x <= y);
SLUICE_FORMULA(Greater, (T x, T y), x > y);
SLUICE_FORMULA(GreaterEqual, (T x, T y), x >= y);
SLUICE_FORMULA(LogicalAnd, (T x, T y), T(x & y));
SLUICE_FORMULA(LogicalOr, (T x, T y), T(x | y));
SLUICE_FORMULA(LogicalNot, (T x), !x);
SLUICE_FORMULA(IsFinite, (T x), isfinite(x));
SLUICE_FORMULA(IsInf, (T x), isinf(x));
SLUICE_FORMULA(IsNan, (T x), IsUnordered(x));
// clang-format on

#undef SLUICE_FORMULA
