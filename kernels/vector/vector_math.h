// The functions that networks spend their time in, on Highway's vectors of float or double. They hold for every input,
// infinities and NaN included, to a few units in the last place. Being inlined, they are quicker than SLEEF's, and
// Highway's own hold only in a narrow range. Include this after <hwy/highway.h>: it is read once a target.
#if defined(SLUICE_OPS_COMMON_VECTOR_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_COMMON_VECTOR_MATH_H_
#undef SLUICE_OPS_COMMON_VECTOR_MATH_H_
#else
#define SLUICE_OPS_COMMON_VECTOR_MATH_H_
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec {

namespace hn = hwy::HWY_NAMESPACE;

template <typename V>
using Lane = hn::TFromV<V>;
template <typename V>
using IntTagOf = hn::RebindToSigned<hn::DFromV<V>>;
template <typename V>
inline constexpr bool kIsDouble = sizeof(Lane<V>) == sizeof(double);
template <typename V>
inline constexpr int kMantissaBits = std::numeric_limits<Lane<V>>::digits - 1;

using Tag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<Tag>;
using Floats = hn::Vec<Tag>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename V = Floats>
HWY_INLINE V Splat(double x) {
  return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(x));
}

// Unlike hn::Max and hn::Min, these let NaN through.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3  // These instructions return their second operand if either is NaN.
template <typename V>
HWY_INLINE V AtLeast(V x, double low) {
  return hn::Max(Splat<V>(low), x);
}
template <typename V>
HWY_INLINE V AtMost(V x, double high) {
  return hn::Min(Splat<V>(high), x);
}
#else
template <typename V>
HWY_INLINE V AtLeast(V x, double low) {
  return hn::IfThenElse(x < Splat<V>(low), Splat<V>(low), x);
}
template <typename V>
HWY_INLINE V AtMost(V x, double high) {
  return hn::IfThenElse(x > Splat<V>(high), Splat<V>(high), x);
}
#endif

// Coefficients run from the highest power down.
template <typename V, typename... Rest>
HWY_INLINE V Polynomial(V x, double first, Rest... rest) {
  V sum = Splat<V>(first);
  ((sum = hn::MulAdd(sum, x, Splat<V>(rest))), ...);
  return sum;
}

// log(2) in two parts, of which the first has exact products with small integers.
template <typename V = Floats>
inline constexpr double kLog2High = kIsDouble<V> ? 0x1.62e42feep-1 : 0.693359375;
template <typename V = Floats>
inline constexpr double kLog2Low = kIsDouble<V> ? 1.9082149292705877e-10 : -2.12194440e-4;

// (exp(r) - 1 - r) / r^2, for r within log(2) / 2 of zero. Two chains of operations are quicker than one long one.
template <typename V>
HWY_INLINE V ExpSeries(V r) {
  if constexpr (!kIsDouble<V>) return Polynomial(r, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5);
  const V square = r * r;
  return hn::MulAdd(Polynomial(square, 1.0 / 6227020800, 1.0 / 39916800, 1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6),
                    r, Polynomial(square, 1.0 / 479001600, 1.0 / 3628800, 1.0 / 40320, 1.0 / 720, 1.0 / 24, 0.5));
}

// exp(x) = 2^exponent * (1 + fraction), for |x| up to about twice where exp overflows.
template <typename V>
struct ExpParts {
  hn::Vec<IntTagOf<V>> exponent;
  V fraction;
};
template <typename V>
HWY_INLINE ExpParts<V> SplitExp(V x) {
  const V rounder =
      Splat<V>(kIsDouble<V> ? 0x1.8p52 : 0x1.8p23);  // A sum with it holds the nearest integer in its low bits.
  const V shifted = hn::MulAdd(x, Splat<V>(std::numbers::log2e), rounder), n = shifted - rounder;
  const V r = hn::NegMulAdd(n, Splat<V>(kLog2Low<V>), hn::NegMulAdd(n, Splat<V>(kLog2High<V>), x));
  return {hn::BitCast(IntTagOf<V>(), shifted) - hn::BitCast(IntTagOf<V>(), rounder),
          hn::MulAdd(r * r, ExpSeries(r), r)};
}
// For an n that is some normal number's exponent.
template <typename V>
HWY_INLINE V PowerOfTwo(hn::Vec<IntTagOf<V>> n) {
  const auto bias = hn::Set(IntTagOf<V>(), std::numeric_limits<Lane<V>>::max_exponent - 1);
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<kMantissaBits<V>>(n + bias));
}

template <typename V>
HWY_INLINE V Exp(V x) {
  const auto [exponent, fraction] = SplitExp(AtMost(AtLeast(x, kIsDouble<V> ? -746 : -105), kIsDouble<V> ? 710 : 89));
  // Scaling in two steps overflows and underflows just where the result does.
  const auto half = hn::ShiftRight<1>(exponent);
  const V scale = PowerOfTwo<V>(half);
  return hn::MulAdd(fraction, scale, scale) * PowerOfTwo<V>(exponent - half);
}

// exp(-x) = power * series, for x in [-89, 88] or NaN. The power of two is infinite at one end and 0 at the other. It
// is quicker than Exp, and less exact by a unit in the last place.
struct ExpFactors {
  Floats power, series;
};
HWY_INLINE ExpFactors ExpOfMinus(Floats x) {
  const Floats rounder = Splat(0x1.8p23f + 127);  // A sum with it holds a float's exponent in its low bits.
  const Floats shifted = hn::MulAdd(x, Splat(-1.44269504f), rounder), n = shifted - rounder;
  const Floats r = hn::MulAdd(n, Splat(kLog2Low<>), hn::MulAdd(n, Splat(kLog2High<>), x));
  return {hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(IntTag(), shifted))),
          Polynomial(r, -0.0082902295f, 0.0418983908f, -0.166676401f, 0.499991461f, -0.999999705f, 1.f)};
}

template <typename V>
HWY_INLINE V OnePlusExpOfMinus(V x) {
  if constexpr (kIsDouble<V>) {
    return Exp(hn::Neg(x)) + Splat<V>(1);
  } else {
    const auto [power, series] = ExpOfMinus(AtMost(AtLeast(x, -89), 88));
    return hn::MulAdd(power, series, Splat(1));
  }
}

// Beyond this either way, the smaller of exp(x) and 1 is lost in the rounding of their difference.
template <typename V>
inline constexpr double kExpm1Reach = kIsDouble<V> ? 40 : 20;

// For an x whose exp is a normal number, or NaN.
template <typename V>
HWY_INLINE V Expm1InRange(V x) {
  const auto [exponent, fraction] = SplitExp(x);
  const V scale = PowerOfTwo<V>(exponent);
  return hn::MulAdd(fraction, scale, scale - Splat<V>(1));
}

template <typename V>
HWY_INLINE V Expm1(V x) {
  return hn::IfThenElse(x > Splat<V>(kExpm1Reach<V>), Exp(x), Expm1InRange(AtLeast(x, -kExpm1Reach<V>)));
}

template <typename V>
HWY_INLINE V Tanh(V x) {
  const V e = Expm1InRange(AtMost(hn::Abs(x + x), kExpm1Reach<V>));
  return hn::CopySignToAbs(e / (e + Splat<V>(2)), x);
}

// 2 atanh(s) / s, from the square of an s within 0.172 of zero.
template <typename V>
HWY_INLINE V LogSeries(V square) {
  if constexpr (!kIsDouble<V>) return Polynomial(square, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2);
  return Polynomial(square, 2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5,
                    2.0 / 3, 2);
}

// Subnormals count as zero.
template <typename V>
HWY_INLINE V Log(V x) {
  // x = 2^n * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  const hn::DFromV<V> d;
  const auto bits = hn::BitCast(IntTagOf<V>(), x);
  const auto exponent =
      hn::ShiftRight<kMantissaBits<V>>(bits - hn::BitCast(IntTagOf<V>(), Splat<V>(1 / std::numbers::sqrt2)));
  const V m = hn::BitCast(d, bits - hn::ShiftLeft<kMantissaBits<V>>(exponent)), n = hn::ConvertTo(d, exponent);
  const V s = (m - Splat<V>(1)) / (m + Splat<V>(1));
  V y = hn::MulAdd(n, Splat<V>(kLog2High<V>), hn::MulAdd(n, Splat<V>(kLog2Low<V>), s * LogSeries(s * s)));
  y = hn::IfThenElse(x < Splat<V>(std::numeric_limits<Lane<V>>::min()), Splat<V>(-kInfinity), y);
  y = hn::IfThenElse(x < Splat<V>(0), hn::NaN(d), y);
  return hn::IfThenElse(x < Splat<V>(kInfinity), y, x);
}

template <typename V>
HWY_INLINE V Log1p(V x) {
  // The ratio undoes the rounding of 1 + x.
  const V one = Splat<V>(1), u = x + one;
  return hn::IfThenElse(hn::Or(u == one, x == Splat<V>(kInfinity)), x, Log(u) * (x / (u - one)));
}

HWY_INLINE Floats Erf(Floats x) {
  // A minimax fit of erf(x) / x in x^2, up to where erf rounds to 1.
  const Floats a = hn::Abs(x), z = a * a;
  const Floats p =
      Polynomial(z, 2.05008403e-06f, 0.00028488379f, 0.00376565352f, 0.0527488361f, 0.190407286f, 1.12837915f);
  const Floats q = Polynomial(z, 3.80917373e-05f, 0.00116254484f, 0.0149692894f, 0.114109455f, 0.502076804f, 1.f);
  return hn::CopySignToAbs(hn::IfThenElse(a > Splat(3.92f), Splat(1), AtMost(a * p / q, 1)), x);
}

HWY_INLINE Doubles Erf(Doubles x) {
  // Chebyshev fits: of erf(a) / a up to 2, and then of erfc(a) exp(a^2) up to where erf rounds to 1.
  const Doubles a = AtMost(hn::Abs(x), 6), square = a * a, one = Splat<Doubles>(1), two = Splat<Doubles>(2);
  const Doubles near =
      a * Polynomial(square - two, -1.4399844165014253e-17, 2.62738924491641e-16, -4.277203562413309e-15,
                     6.916266960425581e-14, -1.0519610771735585e-12, 1.494076148784729e-11, -1.975144017269353e-10,
                     2.417774471448454e-09, -2.723881587421338e-08, 2.8047269055247723e-07, -2.6183088556977705e-06,
                     2.1954553493521303e-05, -0.00016358986987993835, 0.0010705215357389465, -0.0060828471811443866,
                     0.029869784652462907, -0.1305559304656227, 0.674933236039655);
  if (hn::AllTrue(hn::DFromV<Doubles>(), a < two)) return hn::CopySignToAbs(near, x);
  const Doubles far = Polynomial(one / a - Splat<Doubles>(1.0 / 3), -0.3200491805303925, 0.8701454568442256,
                                 -0.6641623127167072, 0.1681553869934298, 0.18016775107113034, -0.27856257258640627,
                                 0.1810739849776995, -0.00465683700498684, -0.13484127559096631, 0.16147285204362483,
                                 -0.050146110742355345, -0.18141695623718443, 0.48935034006456135, 0.17900115118138799);
  return hn::CopySignToAbs(hn::IfThenElse(a < two, near, hn::NegMulAdd(far, Exp(hn::Neg(square)), one)), x);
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
