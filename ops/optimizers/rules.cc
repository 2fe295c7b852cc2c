#include "ops/optimizers/rules.h"

#include <cmath>

#include "ops/common/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizers/rules.cc"
#include <hwy/foreach_target.h>

#include "ops/linalg/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// The rules are written once, for a vector of floats and for one double.
HWY_INLINE Vector Root(Vector v) { return hn::Sqrt(v); }
HWY_INLINE double Root(double v) { return std::sqrt(v); }
HWY_INLINE Vector Within(Vector v, Vector bound) { return Clamp(v, hn::Neg(bound), bound); }
HWY_INLINE double Within(double v, double bound) { return v < -bound ? -bound : v > bound ? bound : v; }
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

template <typename V, typename T>
HWY_INLINE void Adam(const Hyperparameters& h, const UpdateSpan<T>& span) {
  const V rate = Constant<V>(h.lr * std::sqrt(1 - h.beta2_power) / (1 - h.beta1_power)),
          epsilon = Constant<V>(h.epsilon);
  const V m_rate = Constant<V>(1 - h.beta1), v_rate = Constant<V>(1 - h.beta2);
  ForEach<0, 1, 2>(span, [&, nesterov = h.use_nesterov](V g, V& var, V& m, V& v) SLUICE_INLINE_LAMBDA {
    m = m + (g - m) * m_rate;
    v = v + (g * g - v) * v_rate;
    var = var - (nesterov ? m + (g - m) * m_rate : m) * rate / (Root(v) + epsilon);
  });
}

template <typename V, typename T>
HWY_INLINE void Ftrl(const Hyperparameters& h, const UpdateSpan<T>& span) {
  const double factor = h.multiply_linear_by_lr ? h.lr : 1;  // On `linear`, and so on all that meets it.
  const V gain = Constant<V>(factor), over_lr = Constant<V>(h.multiply_linear_by_lr ? 1 : 1 / h.lr);
  const V l1 = Constant<V>(h.l1 * factor), twice_l2 = Constant<V>(2 * h.l2 * factor);
  const V shrinkage = Constant<V>(2 * h.l2_shrinkage);
  ForEach<0, 1, 2>(span, [&](V g, V& var, V& accum, V& linear) SLUICE_INLINE_LAMBDA {
    const V before = Power(accum, -h.lr_power);
    accum = accum + g * g;
    const V after = Power(accum, -h.lr_power);
    linear = linear + (g + shrinkage * var) * gain - (after - before) * over_lr * var;
    var = DivideUnlessZero(Within(linear, l1) - linear, after * over_lr + twice_l2);
  });
}

template <typename V, typename T>
void Apply(Rule rule, const Hyperparameters& h, const UpdateSpan<T>& span) {
  const V lr = Constant<V>(h.lr), momentum = Constant<V>(h.momentum), epsilon = Constant<V>(h.epsilon);
  const V decay = Constant<V>(1 - h.rho);
  switch (rule) {
    case Rule::kGradientDescent: return ForEach<0>(span, [&](V g, V& var) SLUICE_INLINE_LAMBDA { var = var - g * lr; });
    case Rule::kMomentum:
      return ForEach<0, 1>(span, [&, nesterov = h.use_nesterov](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        accum = accum * momentum + g;
        var = var - (nesterov ? accum * momentum + g : accum) * lr;
      });
    case Rule::kAdam: return Adam<V>(h, span);
    case Rule::kRMSProp:
      return ForEach<0, 1, 2>(span, [&](V g, V& var, V& ms, V& mom) SLUICE_INLINE_LAMBDA {
        ms = ms + (g * g - ms) * decay;
        mom = mom * momentum + g * lr / Root(ms + epsilon);
        var = var - mom;
      });
    case Rule::kCenteredRMSProp:
      return ForEach<0, 1, 2, 3>(span, [&](V g, V& var, V& mg, V& ms, V& mom) SLUICE_INLINE_LAMBDA {
        ms = ms + (g * g - ms) * decay;
        mg = mg + (g - mg) * decay;
        mom = mom * momentum + g * lr / Root(ms - mg * mg + epsilon);
        var = var - mom;
      });
    case Rule::kAdagrad:
      return ForEach<0, 1>(span, [&, update = h.update_slots](V g, V& var, V& accum) SLUICE_INLINE_LAMBDA {
        if (update) accum = accum + g * g;
        var = var - g * lr / (Root(accum) + epsilon);
      });
    case Rule::kAdadelta:
      return ForEach<0, 1, 2>(span, [&](V g, V& var, V& accum, V& accum_update) SLUICE_INLINE_LAMBDA {
        accum = accum + (g * g - accum) * decay;
        const V update = Root((accum_update + epsilon) / (accum + epsilon)) * g;
        var = var - update * lr;
        accum_update = accum_update + (update * update - accum_update) * decay;
      });
    case Rule::kFtrl: return Ftrl<V>(h, span);
  }
}

}  // namespace

void ApplyToFloats(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) { Apply<Vector>(rule, h, span); }

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ApplyToFloats);

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span) {
  HWY_DYNAMIC_DISPATCH(ApplyToFloats)(rule, h, span);
}

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span) {
  HWY_STATIC_DISPATCH(Apply)<double>(rule, h, span);
}

}  // namespace sluice::internal
#endif
