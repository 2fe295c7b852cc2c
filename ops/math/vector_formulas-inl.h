// The formulas of element-wise ops, for vectors of float32. This gives formulas-inl.h the operators and the functions
// that it is written in. Include it after <hwy/highway.h>: it is read once a target.
#if defined(SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#undef SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#else
#define SLUICE_OPS_MATH_VECTOR_FORMULAS_INL_H_
#endif

#include <hwy/highway.h>

#include "kernels/vector/vector_math.h"
#include "ops/math/formulas.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec::formula {

// A bool for each lane.
struct Truths {
  Mask mask;
};

// A float for each lane. A number stands for copies of itself.
struct Numbers {
  HWY_INLINE Numbers(Floats vector) : lanes(vector) {}
  HWY_INLINE Numbers(float number) : lanes(Splat(number)) {}
  HWY_INLINE explicit Numbers(Truths x) : lanes(hn::IfThenElseZero(x.mask, Splat(1))) {}

  Floats lanes;
};

HWY_INLINE Numbers operator+(Numbers x, Numbers y) { return x.lanes + y.lanes; }
HWY_INLINE Numbers operator-(Numbers x, Numbers y) { return x.lanes - y.lanes; }
HWY_INLINE Numbers operator*(Numbers x, Numbers y) { return x.lanes * y.lanes; }
HWY_INLINE Numbers operator/(Numbers x, Numbers y) { return x.lanes / y.lanes; }
HWY_INLINE Numbers operator-(Numbers x) { return hn::Neg(x.lanes); }

HWY_INLINE Truths operator==(Numbers x, Numbers y) { return {x.lanes == y.lanes}; }
// Highway's != is false for NaN.
HWY_INLINE Truths operator!=(Numbers x, Numbers y) { return {hn::Not(x.lanes == y.lanes)}; }
HWY_INLINE Truths operator<(Numbers x, Numbers y) { return {x.lanes < y.lanes}; }
HWY_INLINE Truths operator<=(Numbers x, Numbers y) { return {x.lanes <= y.lanes}; }
HWY_INLINE Truths operator>(Numbers x, Numbers y) { return {x.lanes > y.lanes}; }
HWY_INLINE Truths operator>=(Numbers x, Numbers y) { return {x.lanes >= y.lanes}; }
HWY_INLINE Truths operator&&(Truths x, Truths y) { return {hn::And(x.mask, y.mask)}; }
HWY_INLINE Truths operator||(Truths x, Truths y) { return {hn::Or(x.mask, y.mask)}; }

HWY_INLINE Numbers If(Truths condition, Numbers x, Numbers y) {
  return hn::IfThenElse(condition.mask, x.lanes, y.lanes);
}
HWY_INLINE Numbers ZeroIf(Truths condition, Numbers x) { return hn::IfThenZeroElse(condition.mask, x.lanes); }
HWY_INLINE Numbers Wrapping(Numbers x) { return x; }
HWY_INLINE Numbers Magnitude(Numbers x) { return hn::Abs(x.lanes); }
HWY_INLINE Truths IsNegative(Numbers x) { return x < 0; }
HWY_INLINE Truths IsUnordered(Numbers x) { return {hn::IsNaN(x.lanes)}; }
HWY_INLINE Numbers OnePlusExpOfMinus(Numbers x) { return vec::OnePlusExpOfMinus(x.lanes); }
// Below -20 the result rounds to -1.
HWY_INLINE Numbers Expm1OfNegative(Numbers x) { return Expm1InRange(AtLeast(x.lanes, -20)); }

// These have the names of <cmath>'s.
HWY_INLINE Numbers floor(Numbers x) { return hn::Floor(x.lanes); }
HWY_INLINE Numbers ceil(Numbers x) { return hn::Ceil(x.lanes); }
HWY_INLINE Numbers nearbyint(Numbers x) { return hn::Round(x.lanes); }
HWY_INLINE Numbers sqrt(Numbers x) { return hn::Sqrt(x.lanes); }
HWY_INLINE Numbers exp(Numbers x) { return vec::Exp(x.lanes); }
HWY_INLINE Numbers expm1(Numbers x) { return vec::Expm1(x.lanes); }
HWY_INLINE Numbers log(Numbers x) { return vec::Log(x.lanes); }
HWY_INLINE Numbers log1p(Numbers x) { return vec::Log1p(x.lanes); }
HWY_INLINE Numbers tanh(Numbers x) { return vec::Tanh(x.lanes); }
HWY_INLINE Numbers erf(Numbers x) { return vec::Erf(x.lanes); }
HWY_INLINE Numbers erfc(Numbers x) { return vec::Erfc(x.lanes); }
HWY_INLINE Truths isfinite(Numbers x) { return Magnitude(x) < kInfinity; }
HWY_INLINE Truths isinf(Numbers x) { return Magnitude(x) == kInfinity; }

#define SLUICE_FORMULA_FUNCTION HWY_INLINE
#include "ops/math/formulas-inl.h"
#undef SLUICE_FORMULA_FUNCTION

}  // namespace sluice::internal::HWY_NAMESPACE::vec::formula
HWY_AFTER_NAMESPACE();

#endif
