#include "ops/optimizers/rules.h"

#include <cmath>

#include "kernels/vector/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizers/rules.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// The rules run on a vector of floats, and on one double.
HWY_INLINE Vector Root(Vector v) { return hn::Sqrt(v); }
HWY_INLINE double Root(double v) { return std::sqrt(v); }
HWY_INLINE Vector Within(Vector v, Vector bound) { return Clamp(v, hn::Neg(bound), bound); }
HWY_INLINE double Within(double v, double bound) {
  if (v < -bound) return -bound;
  return v > bound ? bound : v;
}
HWY_INLINE Vector DivideUnlessZero(Vector a, Vector b) { return hn::IfThenZeroElse(hn::Eq(a, Splat(0)), a / b); }
HWY_INLINE double DivideUnlessZero(double a, double b) { return a == 0 ? 0 : a / b; }
HWY_INLINE double Power(double v, double exponent) { return std::pow(v, exponent); }
HWY_INLINE Vector Power(Vector v, double exponent) {
  if (exponent == 0.5) return Root(v);
  float lanes[kLanes];
  Store(v, lanes);
  for (float& lane : lanes) lane = std::pow(lane, static_cast<float>(exponent));
  return Load(lanes);
}

template <typename V>
HWY_INLINE V Constant(double value) {
  if constexpr (std::is_same_v<V, double>) {
    return value;
  } else {
    return Splat(static_cast<float>(value));
  }
}

// Calls `step(gradient, variable, slots...)` on each element or vector, and stores what it leaves in them.
template <int... kIndex, typename Step>
HWY_INLINE void ForEach(const UpdateSpan<float> span, const Step& step) {
  for (int64_t at = 0; at < span.size; at += kLanes) {
    const int64_t count = span.size - at;
    Vector state[] = {Load(span.variables[kIndex] + at, count)...};
    step(Load(span.gradient + at, count), state[kIndex]...);
    (Store(state[kIndex], span.variables[kIndex] + at, count), ...);
  }
}

template <int... kIndex, typename Step>
HWY_INLINE void ForEach(const UpdateSpan<double> span, const Step& step) {
  for (int64_t at = 0; at < span.size; ++at) step(span.gradient[at], span.variables[kIndex][at]...);
}

#define SLUICE_RULE HWY_INLINE
#include "ops/optimizers/rules-inl.h"
#undef SLUICE_RULE

}  // namespace

void ApplyToFloats(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) { Apply<Vector>(rule, h, span); }
void ApplyToDoubles(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span) {
  Apply<double>(rule, h, span);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ApplyToFloats);

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) {
  HWY_DYNAMIC_DISPATCH(ApplyToFloats)(rule, h, span);
}

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span) {
  HWY_STATIC_DISPATCH(ApplyToDoubles)(rule, h, span);
}

}  // namespace sluice::internal
#endif
