// Vector helpers for the float32 kernels. Highway includes this once for each target.
#if defined(SLUICE_OPS_LINALG_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_LINALG_VECTOR_INL_H_
#undef SLUICE_OPS_LINALG_VECTOR_INL_H_
#else
#define SLUICE_OPS_LINALG_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/gemm/epilogue.h"

// Register tiles are arrays, which stay in registers only if every loop over them is unrolled.
#ifndef SLUICE_UNROLL
#define SLUICE_UNROLL _Pragma("GCC unroll 16")
#define SLUICE_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Vector v, float* to) { hn::StoreU(v, kFloats, to); }
HWY_INLINE float Total(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// Makes the compiler hold an address as it is. In an unrolled tile, it would otherwise work out every element's offset
// beforehand, and keep them all on the stack.
template <typename T>
HWY_INLINE T* Pinned(T* address) {
  asm volatile("" : "+r"(address));
  return address;
}

// Reads `count` floats, or a whole vector if there are that many. Other lanes are zero, and their memory is untouched.
HWY_INLINE Vector Load(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return Load(from);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#else
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return Load(lanes);
#endif
}

HWY_INLINE void Store(Vector v, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return Store(v, to);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(v, hn::FirstN(kFloats, count), kFloats, to);
#else
  float lanes[kLanes];
  Store(v, lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
#endif
}

// NaN in `v` passes through.
HWY_INLINE Vector Clamp(Vector v, Vector floor, Vector ceiling) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3  // These instructions return their second operand if either is NaN.
  return hn::Min(ceiling, hn::Max(floor, v));
#else
  return hn::IfThenElse(hn::Lt(v, floor), floor, hn::IfThenElse(hn::Gt(v, ceiling), ceiling, v));
#endif
}

HWY_INLINE Vector Leak(Vector v, Vector slope) { return hn::IfThenElse(hn::Gt(v, Splat(0)), v, hn::Mul(v, slope)); }

// An epilogue's scale and bias for `count` columns, held in registers.
class Affine {
 public:
  HWY_INLINE Affine(const Epilogue& e, int64_t column, int64_t count)
      : scale_(e.scale ? Load(e.scale + column, count) : Splat(1)),
        bias_(e.bias ? Load(e.bias + column, count) : Splat(0)) {}
  HWY_INLINE Vector operator()(Vector v) const { return hn::MulAdd(v, scale_, bias_); }

 private:
  Vector scale_, bias_;
};

// An Activation held in registers.
class Activator {
 public:
  HWY_INLINE explicit Activator(const Activation& a)
      : floor_(Splat(a.floor)), ceiling_(Splat(a.ceiling)), slope_(Splat(a.negative_slope)), leaks_(a.leaks()) {}
  HWY_INLINE Vector operator()(Vector v) const {
    return HWY_UNLIKELY(leaks_) ? Leak(v, slope_) : Clamp(v, floor_, ceiling_);
  }

 private:
  Vector floor_, ceiling_, slope_;
  bool leaks_;
};

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
