// Float functions on Highway's vectors that hold for every input, infinities and NaN included, to a few units in the
// last place. Highway's own hold only in a narrow range. Include this after <hwy/highway.h>: it is read once a target.
#if defined(SLUICE_OPS_COMMON_VECTOR_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_COMMON_VECTOR_MATH_H_
#undef SLUICE_OPS_COMMON_VECTOR_MATH_H_
#else
#define SLUICE_OPS_COMMON_VECTOR_MATH_H_
#endif

#include <hwy/highway.h>

#include <cstring>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<Tag>;
using Floats = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;

inline constexpr int64_t kLanes = hn::MaxLanes(Tag());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats Splat(float x) { return hn::Set(Tag(), x); }
HWY_INLINE Floats Load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void Store(Floats x, float* to) { hn::StoreU(x, Tag(), to); }

// These touch only the first `count` floats. The other lanes load as zero.
HWY_INLINE Floats LoadFirst(const float* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#else
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return Load(lanes);
#endif
}
HWY_INLINE void StoreFirst(Floats x, float* to, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(x, hn::FirstN(Tag(), count), Tag(), to);
#else
  float lanes[kLanes];
  Store(x, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
#endif
}

// Unlike hn::Max and hn::Min, these let NaN through.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3  // These instructions return their second operand if either is NaN.
HWY_INLINE Floats AtLeast(Floats x, float low) { return hn::Max(Splat(low), x); }
HWY_INLINE Floats AtMost(Floats x, float high) { return hn::Min(Splat(high), x); }
#else
HWY_INLINE Floats AtLeast(Floats x, float low) { return hn::IfThenElse(x < Splat(low), Splat(low), x); }
HWY_INLINE Floats AtMost(Floats x, float high) { return hn::IfThenElse(x > Splat(high), Splat(high), x); }
#endif

// Coefficients run from the highest power down.
template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float first, Rest... rest) {
  Floats sum = Splat(first);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// log(2) in two parts, of which the first has exact products with small integers.
inline constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;

// exp(x) = 2^exponent * (1 + fraction), for |x| up to about 170.
struct ExpParts {
  hn::Vec<IntTag> exponent;
  Floats fraction;
};
HWY_INLINE ExpParts SplitExp(Floats x) {
  const Floats rounder = Splat(0x1.8p23f);  // A sum with it holds the nearest integer in its low bits.
  const Floats shifted = hn::MulAdd(x, Splat(1.44269504f), rounder), n = shifted - rounder;
  const Floats r = hn::NegMulAdd(n, Splat(kLog2Low), hn::NegMulAdd(n, Splat(kLog2High), x));
  return {hn::BitCast(IntTag(), shifted) - hn::BitCast(IntTag(), rounder),
          hn::MulAdd(r * r, Polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f), r)};
}
// For n in [-126, 127].
HWY_INLINE Floats PowerOfTwo(hn::Vec<IntTag> n) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(n + hn::Set(IntTag(), 127)));
}

HWY_INLINE Floats Exp(Floats x) {
  const auto [exponent, fraction] = SplitExp(AtMost(AtLeast(x, -105), 89));
  // Scaling in two steps overflows and underflows just where the result does.
  const auto half = hn::ShiftRight<1>(exponent);
  const Floats scale = PowerOfTwo(half);
  return hn::MulAdd(fraction, scale, scale) * PowerOfTwo(exponent - half);
}

// exp(-x) = power * series, for x in [-89, 88] or NaN. The power of two is infinite at one end and 0 at the other. It
// is quicker than Exp, and less exact by a unit in the last place.
struct ExpFactors {
  Floats power, series;
};
HWY_INLINE ExpFactors ExpOfMinus(Floats x) {
  const Floats rounder = Splat(0x1.8p23f + 127);  // A sum with it holds a float's exponent in its low bits.
  const Floats shifted = hn::MulAdd(x, Splat(-1.44269504f), rounder), n = shifted - rounder;
  const Floats r = hn::MulAdd(n, Splat(kLog2Low), hn::MulAdd(n, Splat(kLog2High), x));
  return {hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(IntTag(), shifted))),
          Polynomial(r, -0.0082902295f, 0.0418983908f, -0.166676401f, 0.499991461f, -0.999999705f, 1.f)};
}

HWY_INLINE Floats OnePlusExpOfMinus(Floats x) {
  const auto [power, series] = ExpOfMinus(AtMost(AtLeast(x, -89), 88));
  return hn::MulAdd(power, series, Splat(1));
}

// For x in [-87, 88], or NaN.
HWY_INLINE Floats Expm1InRange(Floats x) {
  const auto [exponent, fraction] = SplitExp(x);
  const Floats scale = PowerOfTwo(exponent);
  return hn::MulAdd(fraction, scale, scale - Splat(1));
}

HWY_INLINE Floats Expm1(Floats x) { return hn::IfThenElse(x > Splat(20), Exp(x), Expm1InRange(AtLeast(x, -20))); }

HWY_INLINE Floats Tanh(Floats x) {
  const Floats e = Expm1InRange(AtMost(hn::Abs(x + x), 20));
  return hn::CopySignToAbs(e / (e + Splat(2)), x);
}

// Subnormals count as zero.
HWY_INLINE Floats Log(Floats x) {
  // x = 2^n * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  const auto bits = hn::BitCast(IntTag(), x);
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(IntTag(), Splat(0.70710678f)));
  const Floats m = hn::BitCast(Tag(), bits - hn::ShiftLeft<23>(exponent)), n = hn::ConvertTo(Tag(), exponent);
  const Floats s = (m - Splat(1)) / (m + Splat(1));
  const Floats log_m = s * Polynomial(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f);
  Floats y = hn::MulAdd(n, Splat(kLog2High), hn::MulAdd(n, Splat(kLog2Low), log_m));
  y = hn::IfThenElse(x < Splat(std::numeric_limits<float>::min()), Splat(-kInfinity), y);
  y = hn::IfThenElse(x < Splat(0), hn::NaN(Tag()), y);
  return hn::IfThenElse(x < Splat(kInfinity), y, x);
}

HWY_INLINE Floats Log1p(Floats x) {
  // The ratio undoes the rounding of 1 + x.
  const Floats u = x + Splat(1);
  return hn::IfThenElse(hn::Or(u == Splat(1), x == Splat(kInfinity)), x, Log(u) * (x / (u - Splat(1))));
}

HWY_INLINE Floats Erf(Floats x) {
  // A minimax fit of erf(x) / x in x^2, up to where erf rounds to 1.
  const Floats a = hn::Abs(x), z = a * a;
  const Floats p =
      Polynomial(z, 2.05008403e-06f, 0.00028488379f, 0.00376565352f, 0.0527488361f, 0.190407286f, 1.12837915f);
  const Floats q = Polynomial(z, 3.80917373e-05f, 0.00116254484f, 0.0149692894f, 0.114109455f, 0.502076804f, 1.f);
  return hn::CopySignToAbs(hn::IfThenElse(a > Splat(3.92f), Splat(1), AtMost(a * p / q, 1)), x);
}

// How far `square`, which is a * a rounded, is above the exact product.
HWY_INLINE Floats RoundingOfSquare(Floats a, Floats square) {
#if HWY_NATIVE_FMA
  return hn::NegMulAdd(a, a, square);
#else
  const Floats scaled = a * Splat(4097), high = scaled - (scaled - a), low = a - high;  // Halves with exact products.
  return square - high * high - (high + high) * low - low * low;
#endif
}

HWY_INLINE Floats Erfc(Floats x) {
  // A fit of erfc(a) exp(a^2) / t in t, up to where erfc underflows. The second factor undoes the rounding of a^2.
  const Floats a = AtMost(hn::Abs(x), 10.2f), t = Splat(2) / (a + Splat(2)), square = a * a;
  const Floats fit = Polynomial(t, -0.0601549409f, 0.289665937f, -0.497271866f, 0.289005101f, -0.0337246135f,
                                0.205492795f, 0.242447361f, 0.282458037f, 0.28208214f);
  const auto [power, series] = ExpOfMinus(AtMost(square, 88));
  const Floats y = hn::MulAdd(series, RoundingOfSquare(a, square), series) * (t * fit) * power;
  return hn::IfThenElse(x < Splat(0), Splat(2) - y, y);
}

// Activations that multiply x by a gate between 0 and 1.
HWY_INLINE Floats Swish(Floats x) { return x / OnePlusExpOfMinus(x); }
HWY_INLINE Floats HardSwish(Floats x) { return x * (AtMost(AtLeast(x + Splat(3), 0), 6) * Splat(1.0F / 6)); }
// (1 + tanh(u)) / 2 is the sigmoid of 2u.
HWY_INLINE Floats TanhGelu(Floats x) {
  return x / OnePlusExpOfMinus(x * Polynomial(x * x, 0.0713548163F, 1.59576912F));
}
HWY_INLINE Floats Gelu(Floats x) { return Splat(0.5F) * x * Erfc(x * Splat(-0.70710678F)); }

}  // namespace sluice::internal::HWY_NAMESPACE::vec
HWY_AFTER_NAMESPACE();

#endif
