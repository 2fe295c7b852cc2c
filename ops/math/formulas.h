// The formulas of element-wise ops, for single elements: the CPU's scalar loops and the GPU's kernels both use these.
// This gives formulas-inl.h the functions that it is written in.
#pragma once

#include <cmath>

#include "core/host_device.h"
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

using std::ceil;
using std::erf;
using std::erfc;
using std::exp;
using std::expm1;
using std::floor;
using std::isfinite;
using std::isinf;
using std::log;
using std::log1p;
using std::nearbyint;
using std::sqrt;
using std::tanh;

template <typename T>
SLUICE_HOST_DEVICE T If(bool condition, T x, T y) {
  return condition ? x : y;
}
template <typename T>
SLUICE_HOST_DEVICE T ZeroIf(bool condition, T x) {
  return condition ? T(0) : x;
}
// Whether it is NaN, for any type.
template <typename T>
SLUICE_HOST_DEVICE bool IsUnordered(T x) {
  return x != x;
}
// A vector has a quicker way to this than through exp.
template <typename T>
SLUICE_HOST_DEVICE T OnePlusExpOfMinus(T x) {
  return T(1) + std::exp(-x);
}
// expm1, where only a negative x matters, which spares a vector some work.
template <typename T>
SLUICE_HOST_DEVICE T Expm1OfNegative(T x) {
  return x < 0 ? std::expm1(x) : x;
}

#define SLUICE_FORMULA_FUNCTION SLUICE_HOST_DEVICE
#include "ops/math/formulas-inl.h"
#undef SLUICE_FORMULA_FUNCTION

// For elements of any type, strings too, of which only the chosen one is copied.
struct Select {
  template <typename T>
  SLUICE_HOST_DEVICE T operator()(bool condition, const T& x, const T& y) const {
    return condition ? x : y;
  }
};

}  // namespace formula
}  // namespace sluice::internal
