// Values as registers hold them, and floating-point arithmetic on those.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "sluice/elements.h"
#include "tests/ptx_gpu/program.h"

namespace sluice::simulated::ptx {

[[noreturn]] inline void Unimplemented(const Instruction& n) { Die("not implemented: " + n.text); }

// Cuts a value to the width of a type, and extends its sign if the type has one.
inline u64 Fit(u64 v, Type t) {
  int s = 64 - t.bits;
  return t.kind == 's' ? (u64)((i64)(v << s) >> s) : v << s >> s;
}

inline float AsFloat(u64 v) {
  float x;
  memcpy(&x, &v, 4);
  return x;
}
inline double AsDouble(u64 v) {
  double x;
  memcpy(&x, &v, 8);
  return x;
}
inline u64 Bits(float x) {
  u32 v;
  memcpy(&v, &x, 4);
  return v;
}
inline u64 Bits(double x) {
  u64 v;
  memcpy(&v, &x, 8);
  return v;
}

template <typename T>
T Flush(T x, bool on) {
  return on && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(T(0), x) : x;
}

template <typename T>
T Saturate(T x) {
  return x > 0 ? std::min<T>(x, 1) : 0;
}

// Floating-point arithmetic. The volatiles keep it between the changes of rounding mode.
template <typename T>
__attribute__((noinline)) T Float(const Instruction& n, T a, T b, T c) {
  a = Flush(a, n.ftz), b = Flush(b, n.ftz), c = Flush(c, n.ftz);
  if (n.round != FE_TONEAREST) fesetround(n.round);
  volatile T x = a, r;
  switch (n.op) {
    case o_add: r = x + b; break;
    case o_sub: r = x - b; break;
    case o_mul: r = x * b; break;
    case o_mad:
    case o_fma: r = std::fma((T)x, b, c); break;
    case o_div: r = x / b; break;
    case o_abs: r = std::fabs(a); break;
    case o_neg: r = -a; break;
    case o_min: r = std::fmin(a, b); break;
    case o_max: r = std::fmax(a, b); break;
    case o_sqrt: r = std::sqrt((T)x); break;
    case o_rsqrt: r = 1 / std::sqrt((double)x); break;
    case o_rcp: r = 1 / x; break;
    case o_ex2: r = std::exp2((double)a); break;
    case o_lg2: r = std::log2((double)a); break;
    case o_sin: r = std::sin(a); break;
    case o_cos: r = std::cos(a); break;
    case o_tanh: r = std::tanh(a); break;
    case o_copysign: r = std::copysign(b, a); break;
    default: Unimplemented(n);
  }
  if (n.round != FE_TONEAREST) fesetround(FE_TONEAREST);
  T y = r;
  if (n.sat) y = Saturate(y);
  return Flush(y, n.ftz);
}

inline long double ValueOf(u64 v, Type type, bool ftz) {
  if (type.kind != 'f') return type.kind == 's' ? (long double)(i64)v : (long double)v;
  if (type.bits == 16) return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(v)));
  return type.bits == 32 ? Flush(AsFloat(v), ftz) : AsDouble(v);
}

inline u64 Convert(const Instruction& n, u64 v) {
  const Type t = n.type;
  const bool to_half = t.kind == 'f' && t.bits == 16;
  if ((t.kind != 'f' && n.source_type.kind != 'f' && n.sat) || (to_half && n.round != FE_TONEAREST)) Unimplemented(n);
  if (t.kind != 'f' && n.source_type.kind != 'f') return Fit(v, t);
  if (n.round != FE_TONEAREST) fesetround(n.round);
  volatile long double x = ValueOf(v, n.source_type, n.ftz);
  if (n.to_integer) x = rintl(x);
  if (n.sat && t.kind == 'f') x = Saturate<long double>(x);
  volatile float single = x;
  volatile double wide = x;
  if (n.round != FE_TONEAREST) fesetround(FE_TONEAREST);
  if (to_half) return Half(single).bits;
  if (t.kind == 'f') return t.bits == 32 ? Bits(Flush((float)single, n.ftz)) : Bits((double)wide);
  if (x != x) return t.bits == 64 || n.source_type.bits == 64 ? 1ull << (t.bits - 1) : 0;
  const long double top = ldexpl(1, t.bits - (t.kind == 's')) - 1;
  const long double y = std::clamp<long double>((long double)x, t.kind == 's' ? -top - 1 : 0, top);
  return Fit(t.kind == 's' ? (u64)(i64)y : (u64)y, t);
}

// `c` is an index into kComparisons.
template <typename T>
bool Compare(int c, T a, T b) {
  const bool nan = a != a || b != b;
  if (c >= 12) return nan == (c == 13);
  if (nan) return c >= 6;
  switch (c % 6) {
    case 0: return a == b;
    case 1: return a != b;
    case 2: return a < b;
    case 3: return a <= b;
    case 4: return a > b;
    default: return a >= b;
  }
}

inline bool Holds(const Instruction& n, Type type, u64 x, u64 y) {
  if (type.kind != 'f') return type.kind == 's' ? Compare(n.comparison, (i64)x, (i64)y) : Compare(n.comparison, x, y);
  if (type.bits == 64) return Compare(n.comparison, AsDouble(x), AsDouble(y));
  return Compare(n.comparison, Flush(AsFloat(x), n.ftz), Flush(AsFloat(y), n.ftz));
}

}  // namespace sluice::simulated::ptx
