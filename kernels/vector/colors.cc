#include "kernels/vector/colors.h"

#include <algorithm>

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/colors.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// A vector's worth of pixels.
template <typename T>
class Colors {
 public:
  HWY_INLINE explicit Colors(const T* from) { hn::LoadInterleaved3(TagOf<T>(), from, a_, b_, c_); }
  HWY_INLINE void Write(T* to) const { hn::StoreInterleaved3(a_, b_, c_, TagOf<T>(), to); }

  HWY_INLINE void Change(ColorChange change, T amount) {
    if (change == ColorChange::kToRgb) return SetRgb({a_, c_, b_ * c_});
    const Hue color = ReadRgb();
    if (change == ColorChange::kTurnHue) {
      const V turned = color.hue + Of(amount);
      return SetRgb({turned - hn::Floor(turned), color.brightest, color.range});
    }
    const V saturation = hn::IfThenElseZero(color.brightest > Of(0), color.range / color.brightest);
    if (change == ColorChange::kSaturate)
      return SetRgb({color.hue, color.brightest, Clamped(saturation * Of(amount), Of(0), Of(1)) * color.brightest});
    a_ = color.hue;
    b_ = saturation;
    c_ = color.brightest;
  }

 private:
  using V = VectorOf<T>;

  // Unlike a saturation, these make sense for any values, such as those of a normalised image.
  struct Hue {
    V hue, brightest, range;
  };

  static HWY_INLINE V Of(T x) { return Splat<T>(x); }

  HWY_INLINE Hue ReadRgb() const {
    const V brightest = hn::Max(hn::Max(a_, b_), c_), range = brightest - hn::Min(hn::Min(a_, b_), c_);
    const auto is_red = a_ == brightest, is_green = b_ == brightest;
    const V lean = hn::IfThenElse(is_red, b_ - c_, hn::IfThenElse(is_green, c_ - a_, a_ - b_));
    const V sixths = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, Of(2), Of(4))) + lean / range;
    const V hue = sixths * Of(T(1) / 6) + hn::IfThenElseZero(sixths < Of(0), Of(1));
    return {hn::IfThenElseZero(range > Of(0), hue), brightest, range};
  }

  static HWY_INLINE V Channel(const Hue& color, V lack) {
    return color.brightest - color.range * Clamped(lack, Of(0), Of(1));
  }
  HWY_INLINE void SetRgb(const Hue& color) {
    const V sixths = Of(6) * color.hue;
    a_ = Channel(color, Of(2) - hn::Abs(sixths - Of(3)));
    b_ = Channel(color, hn::Abs(sixths - Of(2)) - Of(1));
    c_ = Channel(color, hn::Abs(sixths - Of(4)) - Of(1));
  }

  V a_, b_, c_;
};

template <typename T>
void ChangeAll(ColorChange change, T amount, const T* from, T* to, int64_t pixels) {
  constexpr int64_t kStep = 3 * kLanesOf<T>;
  int64_t at = 0;
  for (; at + kStep <= 3 * pixels; at += kStep) {
    Colors<T> colors(from + at);
    colors.Change(change, amount);
    colors.Write(to + at);
  }
  if (at == 3 * pixels) return;
  T last[kStep] = {};
  std::copy(from + at, from + 3 * pixels, last);
  ChangeAll(change, amount, last, last, kLanesOf<T>);
  std::copy_n(last, 3 * pixels - at, to + at);
}

}  // namespace

void ChangeColorsOf(ColorChange change, float amount, DType dtype, const void* from, void* to, int64_t pixels) {
  if (dtype == DType::kFloat)
    return ChangeAll<float>(change, amount, static_cast<const float*>(from), static_cast<float*>(to), pixels);
  ChangeAll<double>(change, amount, static_cast<const double*>(from), static_cast<double*>(to), pixels);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ChangeColorsOf);

void ChangeColors(ColorChange change, float amount, DType dtype, const void* from, void* to, int64_t pixels) {
  HWY_DYNAMIC_DISPATCH(ChangeColorsOf)(change, amount, dtype, from, to, pixels);
}

}  // namespace sluice::internal
#endif
