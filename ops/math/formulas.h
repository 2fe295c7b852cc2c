// What each element-wise op does to one element. The CPU's scalar loops and the GPU's kernels both use these.
#pragma once

#include <cmath>

#include "core/host_device.h"
#include "ops/math/activation_constants.h"
#include "sluice/dispatch.h"

namespace sluice::internal {

// Stands for LoopArgs::parameter, as the last argument of a function.
struct Parameter {
  float value;
};

template <typename F, typename... In>
SLUICE_HOST_DEVICE auto Evaluate(Parameter parameter, const In&... in) {
  if constexpr (std::is_invocable_v<F, In...>) {
    return F()(in...);
  } else {
    return F()(in..., parameter);
  }
}

// Integers overflow as unsigned ones do.
template <typename T>
SLUICE_HOST_DEVICE ComputeType<T> Wrapping(T x) {
  return static_cast<ComputeType<T>>(x);
}
template <typename T>
SLUICE_HOST_DEVICE T Negate(T x) {
  return T(-Wrapping(x));
}
template <typename T>
SLUICE_HOST_DEVICE bool IsNegative(T x) {
  return std::less<T>()(x, 0);
}
template <typename T>
SLUICE_HOST_DEVICE T Magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return IsNegative(x) ? Negate(x) : x;
  } else {
    return std::abs(x);
  }
}

// NaN passes through these.
template <typename T>
SLUICE_HOST_DEVICE T Larger(T x, T y) {
  return x < y || y != y ? y : x;
}
template <typename T>
SLUICE_HOST_DEVICE T Smaller(T x, T y) {
  return y < x || y != y ? y : x;
}

// Whether a division that left `remainder` was rounded up.
template <typename T>
SLUICE_HOST_DEVICE bool RoundedUp(T remainder, T y) {
  return remainder != 0 && IsNegative(remainder) != IsNegative(y);
}
template <typename T>
SLUICE_HOST_DEVICE T Floored(T remainder, T y) {
  return RoundedUp(remainder, y) ? remainder + y : remainder;
}

namespace formula {

// Named types, since nvcc can't pass a lambda from one kernel template to another.
#define SLUICE_FORMULA(op, operands, ...)               \
  struct op {                                           \
    static constexpr const char* kOp = #op;             \
    template <typename T>                               \
    SLUICE_HOST_DEVICE auto operator() operands const { \
      return __VA_ARGS__;                               \
    }                                                   \
  }

// clang-format off
SLUICE_FORMULA(Add, (T x, T y), T(Wrapping(x) + Wrapping(y)));
SLUICE_FORMULA(Sub, (T x, T y), T(Wrapping(x) - Wrapping(y)));
SLUICE_FORMULA(Mul, (T x, T y), T(Wrapping(x) * Wrapping(y)));
SLUICE_FORMULA(Maximum, (T x, T y), Larger(x, y));
SLUICE_FORMULA(Minimum, (T x, T y), Smaller(x, y));
SLUICE_FORMULA(SquaredDifference, (T x, T y), T((Wrapping(x) - Wrapping(y)) * (Wrapping(x) - Wrapping(y))));
SLUICE_FORMULA(ClipByValue, (T x, T low, T high), Larger(Smaller(x, high), low));
SLUICE_FORMULA(Neg, (T x), Negate(x));
SLUICE_FORMULA(Abs, (T x), Magnitude(x));
SLUICE_FORMULA(Sign, (T x), x != x ? x : T((x > 0) - IsNegative(x)));
SLUICE_FORMULA(Square, (T x), T(Wrapping(x) * Wrapping(x)));

// Not for integers, whose divisions can fail.
SLUICE_FORMULA(Div, (T x, T y), x / y);
SLUICE_FORMULA(TruncateDiv, (T x, T y), std::trunc(x / y));
SLUICE_FORMULA(FloorDiv, (T x, T y), std::floor(x / y));
SLUICE_FORMULA(Mod, (T x, T y), std::fmod(x, y));
SLUICE_FORMULA(FloorMod, (T x, T y), Floored<T>(std::fmod(x, y), y));
SLUICE_FORMULA(DivNoNan, (T x, T y), y == T(0) ? T(0) : x / y);
SLUICE_FORMULA(MulNoNan, (T x, T y), y == T(0) ? T(0) : x * y);
SLUICE_FORMULA(Xdivy, (T x, T y), x == T(0) ? T(0) : x / y);
SLUICE_FORMULA(Xlogy, (T x, T y), x == T(0) ? T(0) : x * std::log(y));
SLUICE_FORMULA(Pow, (T x, T y), std::pow(x, y));
SLUICE_FORMULA(Reciprocal, (T x), T(1) / x);
SLUICE_FORMULA(Floor, (T x), std::floor(x));
SLUICE_FORMULA(Ceil, (T x), std::ceil(x));
SLUICE_FORMULA(Round, (T x), std::nearbyint(x));

SLUICE_FORMULA(Sqrt, (T x), std::sqrt(x));
SLUICE_FORMULA(Rsqrt, (T x), T(1) / std::sqrt(x));
SLUICE_FORMULA(Exp, (T x), std::exp(x));
SLUICE_FORMULA(Expm1, (T x), std::expm1(x));
SLUICE_FORMULA(Log, (T x), std::log(x));
SLUICE_FORMULA(Log1p, (T x), std::log1p(x));
SLUICE_FORMULA(Sin, (T x), std::sin(x));
SLUICE_FORMULA(Cos, (T x), std::cos(x));
SLUICE_FORMULA(Tanh, (T x), std::tanh(x));
SLUICE_FORMULA(Erf, (T x), std::erf(x));
SLUICE_FORMULA(Erfc, (T x), std::erfc(x));

SLUICE_FORMULA(Relu, (T x), x < 0 ? T(0) : x);
SLUICE_FORMULA(Relu6, (T x), x < 0 ? T(0) : x > 6 ? T(6) : x);
SLUICE_FORMULA(LeakyRelu, (T x, Parameter alpha), x > 0 ? x : x * alpha.value);
SLUICE_FORMULA(Elu, (T x), x < 0 ? std::expm1(x) : x);
SLUICE_FORMULA(Selu, (T x), x < 0 ? T(kSeluFloor) * std::expm1(x) : T(kSeluScale) * x);
SLUICE_FORMULA(Sigmoid, (T x), T(1) / (T(1) + std::exp(-x)));
SLUICE_FORMULA(Softplus, (T x), Larger(x, T(0)) + std::log1p(std::exp(-std::abs(x))));
SLUICE_FORMULA(Softsign, (T x), x / (1 + std::abs(x)));

SLUICE_FORMULA(ReluGrad, (T dy, T x), T(dy * (x > 0)));
SLUICE_FORMULA(Relu6Grad, (T dy, T x), T(dy * (x > 0 && x < 6)));
SLUICE_FORMULA(LeakyReluGrad, (T dy, T x, Parameter alpha), x > 0 ? dy : dy * alpha.value);
SLUICE_FORMULA(EluGrad, (T dy, T y), y < 0 ? dy * (y + 1) : dy);
SLUICE_FORMULA(SeluGrad, (T dy, T y), dy * (y < 0 ? y + T(kSeluFloor) : T(kSeluScale)));
SLUICE_FORMULA(SoftplusGrad, (T dy, T x), dy / (1 + std::exp(-x)));
SLUICE_FORMULA(SoftsignGrad, (T dy, T x), dy / ((1 + std::abs(x)) * (1 + std::abs(x))));
SLUICE_FORMULA(SigmoidGrad, (T y, T dy), dy * y * (1 - y));
SLUICE_FORMULA(TanhGrad, (T y, T dy), dy * (1 - y * y));
SLUICE_FORMULA(SqrtGrad, (T y, T dy), dy == 0 ? T(0) : T(0.5) * dy / y);
SLUICE_FORMULA(RsqrtGrad, (T y, T dy), dy == 0 ? T(0) : T(-0.5) * (dy * y) * (y * y));
SLUICE_FORMULA(ReciprocalGrad, (T y, T dy), dy == 0 ? T(0) : -dy * y * y);

SLUICE_FORMULA(Equal, (const T& x, const T& y), x == y);
SLUICE_FORMULA(NotEqual, (const T& x, const T& y), x != y);
SLUICE_FORMULA(Less, (T x, T y), x < y);
SLUICE_FORMULA(LessEqual, (T x, T y), x <= y);
SLUICE_FORMULA(Greater, (T x, T y), x > y);
SLUICE_FORMULA(GreaterEqual, (T x, T y), x >= y);
SLUICE_FORMULA(LogicalAnd, (T x, T y), T(x & y));
SLUICE_FORMULA(LogicalOr, (T x, T y), T(x | y));
SLUICE_FORMULA(LogicalNot, (T x), !x);
SLUICE_FORMULA(IsFinite, (T x), std::isfinite(x));
SLUICE_FORMULA(IsInf, (T x), std::isinf(x));
SLUICE_FORMULA(IsNan, (T x), std::isnan(x));
SLUICE_FORMULA(Select, (bool condition, const T& x, const T& y), condition ? x : y);
// clang-format on

#undef SLUICE_FORMULA

}  // namespace formula
}  // namespace sluice::internal
