#include "ops/optimizers/rules.h"

#include <cmath>

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizers/rules.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/library_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

template <typename V>
HWY_INLINE V Constant(double value) {
  return Splat<hn::TFromV<V>>(static_cast<hn::TFromV<V>>(value));
}
template <typename V>
HWY_INLINE V Root(V v) {
  return hn::Sqrt(v);
}
template <typename V>
HWY_INLINE V Within(V v, V bound) {
  return Clamped(v, hn::Neg(bound), bound);
}
template <typename V>
HWY_INLINE V DivideUnlessZero(V a, V b) {
  return hn::IfThenZeroElse(a == Constant<V>(0), a / b);
}
template <typename V>
HWY_INLINE V Power(V v, double exponent) {
  return exponent == 0.5 ? Root(v) : library::Pow()(v, Constant<V>(exponent));
}

// Calls `step(gradient, variable, slots...)` on each vector, and stores what it leaves in them.
template <int... kIndex, typename T, typename Step>
HWY_INLINE void ForEach(const UpdateSpan<T> span, const Step& step) {
  for (int64_t at = 0; at < span.size; at += kLanesOf<T>) {
    const int64_t count = span.size - at;
    VectorOf<T> state[] = {Load(span.variables[kIndex] + at, count)...};
    step(Load(span.gradient + at, count), state[kIndex]...);
    (Store(state[kIndex], span.variables[kIndex] + at, count), ...);
  }
}

#define SLUICE_RULE HWY_INLINE
#include "ops/optimizers/rules-inl.h"
#undef SLUICE_RULE

}  // namespace

void ApplyToFloats(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) { Apply<Vector>(rule, h, span); }
void ApplyToDoubles(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span) {
  Apply<VectorOf<double>>(rule, h, span);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ApplyToFloats);
HWY_EXPORT(ApplyToDoubles);

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) {
  HWY_DYNAMIC_DISPATCH(ApplyToFloats)(rule, h, span);
}

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span) {
  HWY_DYNAMIC_DISPATCH(ApplyToDoubles)(rule, h, span);
}

}  // namespace sluice::internal
#endif
