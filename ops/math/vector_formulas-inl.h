// The formulas of element-wise ops, for vectors of float or double. This gives formulas-inl.h the operators and the
// functions that it is written in. Include it after <hwy/highway.h>: it is read once a target.
#if defined(SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#undef SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#else
#define SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#endif

#include <hwy/highway.h>

#include "kernels/vector/library_math-inl.h"
#include "kernels/vector/vector_math.h"
#include "ops/math/formulas.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec::formula {

// A friend doesn't take on the target of the code around it.
#define SLUICE_FRIEND friend HWY_ATTR HWY_INLINE

// A bool for each lane.
template <typename T>
struct Truths {
  SLUICE_FRIEND Truths operator&&(Truths x, Truths y) { return {hn::And(x.mask, y.mask)}; }
  SLUICE_FRIEND Truths operator||(Truths x, Truths y) { return {hn::Or(x.mask, y.mask)}; }

  hn::Mask<TagOf<T>> mask;
};

// A T for each lane. A number stands for copies of itself.
template <typename T>
struct Numbers {
  using V = VectorOf<T>;

  HWY_INLINE Numbers(V vector) : lanes(vector) {}
  HWY_INLINE Numbers(double number) : lanes(vec::Splat<V>(number)) {}
  HWY_INLINE explicit Numbers(Truths<T> x) : lanes(hn::IfThenElseZero(x.mask, vec::Splat<V>(1))) {}

  SLUICE_FRIEND Numbers operator+(Numbers x, Numbers y) { return x.lanes + y.lanes; }
  SLUICE_FRIEND Numbers operator-(Numbers x, Numbers y) { return x.lanes - y.lanes; }
  SLUICE_FRIEND Numbers operator*(Numbers x, Numbers y) { return x.lanes * y.lanes; }
  SLUICE_FRIEND Numbers operator/(Numbers x, Numbers y) { return x.lanes / y.lanes; }
  SLUICE_FRIEND Numbers operator-(Numbers x) { return hn::Neg(x.lanes); }

  SLUICE_FRIEND Truths<T> operator==(Numbers x, Numbers y) { return {x.lanes == y.lanes}; }
  // Highway's != is false for NaN.
  SLUICE_FRIEND Truths<T> operator!=(Numbers x, Numbers y) { return {hn::Not(x.lanes == y.lanes)}; }
  SLUICE_FRIEND Truths<T> operator<(Numbers x, Numbers y) { return {x.lanes < y.lanes}; }
  SLUICE_FRIEND Truths<T> operator<=(Numbers x, Numbers y) { return {x.lanes <= y.lanes}; }
  SLUICE_FRIEND Truths<T> operator>(Numbers x, Numbers y) { return {x.lanes > y.lanes}; }
  SLUICE_FRIEND Truths<T> operator>=(Numbers x, Numbers y) { return {x.lanes >= y.lanes}; }

  SLUICE_FRIEND Numbers If(Truths<T> condition, Numbers x, Numbers y) {
    return hn::IfThenElse(condition.mask, x.lanes, y.lanes);
  }
  SLUICE_FRIEND Numbers ZeroIf(Truths<T> condition, Numbers x) { return hn::IfThenZeroElse(condition.mask, x.lanes); }

  V lanes;
};

#undef SLUICE_FRIEND

#define SLUICE_ON_NUMBERS(Result, name, ...) \
  template <typename T>                      \
  HWY_INLINE Result<T> name(Numbers<T> x) {  \
    return {__VA_ARGS__};                    \
  }                                          \
  static_assert(true)

SLUICE_ON_NUMBERS(Numbers, Wrapping, x.lanes);
SLUICE_ON_NUMBERS(Numbers, Magnitude, hn::Abs(x.lanes));
SLUICE_ON_NUMBERS(Truths, IsNegative, (x < 0).mask);
SLUICE_ON_NUMBERS(Truths, IsUnordered, hn::IsNaN(x.lanes));
SLUICE_ON_NUMBERS(Numbers, OnePlusExpOfMinus, vec::OnePlusExpOfMinus(x.lanes));
SLUICE_ON_NUMBERS(Numbers, Expm1OfNegative, Expm1InRange(AtLeast(x.lanes, -kExpm1Reach<VectorOf<T>>)));

// These have the names of <cmath>'s.
SLUICE_ON_NUMBERS(Numbers, floor, hn::Floor(x.lanes));
SLUICE_ON_NUMBERS(Numbers, ceil, hn::Ceil(x.lanes));
SLUICE_ON_NUMBERS(Numbers, nearbyint, hn::Round(x.lanes));
SLUICE_ON_NUMBERS(Numbers, sqrt, hn::Sqrt(x.lanes));
SLUICE_ON_NUMBERS(Numbers, exp, vec::Exp(x.lanes));
SLUICE_ON_NUMBERS(Numbers, expm1, vec::Expm1(x.lanes));
SLUICE_ON_NUMBERS(Numbers, log, vec::Log(x.lanes));
SLUICE_ON_NUMBERS(Numbers, log1p, vec::Log1p(x.lanes));
SLUICE_ON_NUMBERS(Numbers, tanh, vec::Tanh(x.lanes));
SLUICE_ON_NUMBERS(Numbers, erf, vec::Erf(x.lanes));
SLUICE_ON_NUMBERS(Truths, isfinite, (Magnitude(x) < kInfinity).mask);
SLUICE_ON_NUMBERS(Truths, isinf, (Magnitude(x) == kInfinity).mask);
HWY_INLINE Numbers<float> erfc(Numbers<float> x) { return vec::Erfc(x.lanes); }
HWY_INLINE Numbers<double> erfc(Numbers<double> x) { return library::Erfc()(x.lanes); }

#undef SLUICE_ON_NUMBERS

#define SLUICE_FORMULA_FUNCTION HWY_INLINE
#include "ops/math/formulas-inl.h"
#undef SLUICE_FORMULA_FUNCTION

}  // namespace sluice::internal::HWY_NAMESPACE::vec::formula
HWY_AFTER_NAMESPACE();

#endif
