// What ops/math/formulas.h is to the rest of the engine, for NVRTC, which has no standard library. It takes only
// float32.
#pragma once

namespace std {
using ::cos;
using ::fmod;
using ::pow;
using ::sin;
using ::trunc;
}  // namespace std

namespace sluice::internal {

struct Parameter {
  float value;
};

namespace formula {

inline float Wrapping(float x) { return x; }
inline bool IsNegative(float x) { return x < 0; }
inline bool IsUnordered(float x) { return x != x; }
inline float Magnitude(float x) { return fabsf(x); }
inline float If(bool condition, float x, float y) { return condition ? x : y; }
inline float ZeroIf(bool condition, float x) { return condition ? 0 : x; }
inline float OnePlusExpOfMinus(float x) { return 1 + expf(-x); }
inline float Expm1OfNegative(float x) { return x < 0 ? expm1f(x) : x; }
template <typename T>
T Floored(T remainder, T y) {
  return remainder != 0 && IsNegative(remainder) != IsNegative(y) ? remainder + y : remainder;
}

#define SLUICE_FORMULA_FUNCTION
#include "ops/math/formulas-inl.h"

}  // namespace formula
}  // namespace sluice::internal
