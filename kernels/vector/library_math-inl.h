// The other elementary functions, from SLEEF, on Highway's vectors of float or double. Its "finz" versions give a lane
// the same bits whatever its neighbours hold. Include this after <hwy/highway.h>: it is read once a target.
#if defined(SLUICE_KERNELS_LIBRARY_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_KERNELS_LIBRARY_MATH_INL_H_
#undef SLUICE_KERNELS_LIBRARY_MATH_INL_H_
#else
#define SLUICE_KERNELS_LIBRARY_MATH_INL_H_
#endif

#include <cmath>

#include "kernels/vector/vector-inl.h"

// sleef.h declares only what the whole file is compiled for, so this declares each function itself.
#undef SLUICE_SLEEF_FLOAT
#undef SLUICE_SLEEF_DOUBLE
#if HWY_ARCH_X86 && HWY_COMPILER_CLANG
// Unless the whole file is compiled for AVX, Clang passes such vectors in memory, where SLEEF wouldn't find them.
#elif HWY_TARGET == HWY_AVX3
#define SLUICE_SLEEF_FLOAT(name, ulps) Sleef_finz_##name##f16_##ulps##avx512f
#define SLUICE_SLEEF_DOUBLE(name, ulps) Sleef_finz_##name##d8_##ulps##avx512f
#elif HWY_TARGET == HWY_AVX2
#define SLUICE_SLEEF_FLOAT(name, ulps) Sleef_finz_##name##f8_##ulps##avx2
#define SLUICE_SLEEF_DOUBLE(name, ulps) Sleef_finz_##name##d4_##ulps##avx2
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
#define SLUICE_SLEEF_FLOAT(name, ulps) Sleef_finz_##name##f4_##ulps##advsimd
#define SLUICE_SLEEF_DOUBLE(name, ulps) Sleef_finz_##name##d2_##ulps##advsimd
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::library {

template <typename V>
HWY_NOINLINE V EachLane(hn::TFromV<V> (*function)(hn::TFromV<V>, hn::TFromV<V>), V x, V y) {
  hn::TFromV<V> xs[kLanesOf<hn::TFromV<V>>], ys[std::size(xs)];
  Store(x, xs);
  Store(y, ys);
  for (size_t i = 0; i < std::size(xs); ++i) xs[i] = function(xs[i], ys[i]);
  return Load(xs);
}

// `Name()(x)` or `Name()(x, y)`. Where `is_beyond` holds, SLEEF promises nothing, and the C library answers.
#ifdef SLUICE_SLEEF_FLOAT
using RawFloats = decltype(VectorOf<float>::raw);
using RawDoubles = decltype(VectorOf<double>::raw);
#define SLUICE_LIBRARY_FUNCTION(Name, name, ulps, OPERANDS, scalar, is_beyond)                                  \
  extern "C" RawFloats SLUICE_SLEEF_FLOAT(name, ulps)(OPERANDS(RawFloats, RawFloats));                          \
  extern "C" RawDoubles SLUICE_SLEEF_DOUBLE(name, ulps)(OPERANDS(RawDoubles, RawDoubles));                      \
  struct Name {                                                                                                 \
    template <typename V, typename T = hn::TFromV<V>>                                                           \
    HWY_INLINE V operator()(V x, [[maybe_unused]] V y = V()) const {                                            \
      V result;                                                                                                 \
      if constexpr (std::is_same_v<T, float>) {                                                                 \
        result = V{SLUICE_SLEEF_FLOAT(name, ulps)(OPERANDS(x.raw, y.raw))};                                     \
      } else {                                                                                                  \
        result = V{SLUICE_SLEEF_DOUBLE(name, ulps)(OPERANDS(x.raw, y.raw))};                                    \
      }                                                                                                         \
      const auto beyond = is_beyond;                                                                            \
      if (HWY_LIKELY(hn::AllFalse(TagOf<T>(), beyond))) return result;                                          \
      return hn::IfThenElse(                                                                                    \
          beyond, EachLane<V>([](T x, [[maybe_unused]] T y) { return scalar(OPERANDS(x, y)); }, x, y), result); \
    }                                                                                                           \
  }
#else
#define SLUICE_LIBRARY_FUNCTION(Name, name, ulps, OPERANDS, scalar, is_beyond)                    \
  struct Name {                                                                                   \
    template <typename V, typename T = hn::TFromV<V>>                                             \
    HWY_INLINE V operator()(V x, V y = V()) const {                                               \
      return EachLane<V>([](T x, [[maybe_unused]] T y) { return scalar(OPERANDS(x, y)); }, x, y); \
    }                                                                                             \
  }
#endif
#define SLUICE_ONE(x, y) x
#define SLUICE_TWO(x, y) x, y

template <typename V>
HWY_INLINE auto Never(V) {
  return hn::FirstN(hn::DFromV<V>(), 0);
}
template <typename V>
HWY_INLINE auto Above(V x, float for_float, double for_double) {
  using T = hn::TFromV<V>;
  return hn::Abs(x) > Splat<T>(std::is_same_v<T, float> ? for_float : static_cast<T>(for_double));
}

// lgamma itself writes a global.
template <typename T>
T LogGamma(T x) {
  int sign = 0;
  return static_cast<T>(lgamma_r(x, &sign));
}

SLUICE_LIBRARY_FUNCTION(Sin, sin, u35, SLUICE_ONE, std::sin, Never(x));
SLUICE_LIBRARY_FUNCTION(Cos, cos, u35, SLUICE_ONE, std::cos, Never(x));
SLUICE_LIBRARY_FUNCTION(Tan, tan, u35, SLUICE_ONE, std::tan, Never(x));
SLUICE_LIBRARY_FUNCTION(Asin, asin, u35, SLUICE_ONE, std::asin, Never(x));
SLUICE_LIBRARY_FUNCTION(Acos, acos, u35, SLUICE_ONE, std::acos, Never(x));
SLUICE_LIBRARY_FUNCTION(Atan, atan, u35, SLUICE_ONE, std::atan, Never(x));
SLUICE_LIBRARY_FUNCTION(Sinh, sinh, u35, SLUICE_ONE, std::sinh, Above(x, 87, 708));
SLUICE_LIBRARY_FUNCTION(Cosh, cosh, u35, SLUICE_ONE, std::cosh, Above(x, 87, 708));
SLUICE_LIBRARY_FUNCTION(Asinh, asinh, u10, SLUICE_ONE, std::asinh, Above(x, 1e18F, 1e150));
SLUICE_LIBRARY_FUNCTION(Acosh, acosh, u10, SLUICE_ONE, std::acosh, Above(x, 1e18F, 1e150));
SLUICE_LIBRARY_FUNCTION(Atanh, atanh, u10, SLUICE_ONE, std::atanh, Never(x));
SLUICE_LIBRARY_FUNCTION(Erfc, erfc, u15, SLUICE_ONE, std::erfc, x > Splat<T>(25));
SLUICE_LIBRARY_FUNCTION(Lgamma, lgamma, u10, SLUICE_ONE, LogGamma,
                        hn::Or(Above(x, 1e30F, 1e290), x < Splat<T>(1e-30F)));
SLUICE_LIBRARY_FUNCTION(Atan2, atan2, u35, SLUICE_TWO, std::atan2,
                        hn::Or(Above(x, 1e37F, 1e300), Above(y, 1e37F, 1e300)));
SLUICE_LIBRARY_FUNCTION(Pow, pow, u10, SLUICE_TWO, std::pow, Above(x, 1e37F, 1e300));
SLUICE_LIBRARY_FUNCTION(Fmod, fmod, , SLUICE_TWO, std::fmod,
                        hn::Or(Above(x / y, 1e30F, 1e290),
                               hn::Or(Above(y, 1e30F, 1e290), Above(Splat<T>(1) / y, 1e20F, 1e250))));

#undef SLUICE_LIBRARY_FUNCTION
#undef SLUICE_ONE
#undef SLUICE_TWO

}  // namespace sluice::internal::HWY_NAMESPACE::library
HWY_AFTER_NAMESPACE();

#endif
