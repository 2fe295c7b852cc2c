// Vector helpers for the kernels, which take float32 unless they are told a type. Highway includes this once for each
// target.
#if defined(SLUICE_OPS_LINALG_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_OPS_LINALG_VECTOR_INL_H_
#undef SLUICE_OPS_LINALG_VECTOR_INL_H_
#else
#define SLUICE_OPS_LINALG_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/gemm/epilogue.h"

// Register tiles are arrays, which stay in registers only if every loop over them is unrolled.
#ifndef SLUICE_UNROLL
#define SLUICE_UNROLL _Pragma("GCC unroll 16")
#define SLUICE_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR
#endif

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using TagOf = hn::ScalableTag<T>;
template <typename T>
using VectorOf = hn::Vec<TagOf<T>>;
template <typename T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(TagOf<T>());

using Floats = TagOf<float>;
using Vector = VectorOf<float>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = kLanesOf<float>;

template <typename T = float>
HWY_INLINE VectorOf<T> Splat(std::type_identity_t<T> value) {
  return hn::Set(TagOf<T>(), value);
}
template <typename T>
HWY_INLINE VectorOf<T> Load(const T* from) {
  return hn::LoadU(TagOf<T>(), from);
}
template <typename T>
HWY_INLINE void Store(VectorOf<T> v, T* to) {
  hn::StoreU(v, TagOf<T>(), to);
}
template <typename V>
HWY_INLINE auto Total(V v) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>(), v));
}

// Makes the compiler hold an address as it is. In an unrolled tile, it would otherwise work out every element's offset
// beforehand, and keep them all on the stack.
template <typename T>
HWY_INLINE T* Pinned(T* address) {
  asm volatile("" : "+r"(address));
  return address;
}

// Reads `count` elements, or a whole vector if there are that many. Other lanes are zero, and their memory is
// untouched.
template <typename T>
HWY_INLINE VectorOf<T> Load(const T* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanesOf<T>)) return Load(from);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(TagOf<T>(), count), TagOf<T>(), from);
#else
  T lanes[kLanesOf<T>] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return Load(lanes);
#endif
}

template <typename T>
HWY_INLINE void Store(VectorOf<T> v, T* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanesOf<T>)) return Store(v, to);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(v, hn::FirstN(TagOf<T>(), count), TagOf<T>(), to);
#else
  T lanes[kLanesOf<T>];
  Store(v, lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
#endif
}

// NaN in `v` passes through.
template <typename V>
HWY_INLINE V Clamped(V v, V floor, V ceiling) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3  // These instructions return their second operand if either is NaN.
  return hn::Min(ceiling, hn::Max(floor, v));
#else
  return hn::IfThenElse(hn::Lt(v, floor), floor, hn::IfThenElse(hn::Gt(v, ceiling), ceiling, v));
#endif
}

template <typename V>
HWY_INLINE V Leak(V v, V slope) {
  return hn::IfThenElse(hn::Gt(v, hn::Zero(hn::DFromV<V>())), v, hn::Mul(v, slope));
}

// An epilogue's scale and bias for `count` columns, held in registers.
template <typename T>
class Affine {
 public:
  HWY_INLINE Affine(const EpilogueOf<T>& e, int64_t column, int64_t count)
      : scale_(e.scale ? Load(e.scale + column, count) : Splat<T>(1)),
        bias_(e.bias ? Load(e.bias + column, count) : Splat<T>(0)) {}
  HWY_INLINE VectorOf<T> operator()(VectorOf<T> v) const { return hn::MulAdd(v, scale_, bias_); }

 private:
  VectorOf<T> scale_, bias_;
};

// An Activation held in registers.
template <typename T = float>
class Activator {
 public:
  HWY_INLINE explicit Activator(const Activation& a)
      : floor_(Splat<T>(a.floor)),
        ceiling_(Splat<T>(a.ceiling)),
        slope_(Splat<T>(a.negative_slope)),
        leaks_(a.leaks()) {}
  HWY_INLINE VectorOf<T> operator()(VectorOf<T> v) const {
    return HWY_UNLIKELY(leaks_) ? Leak(v, slope_) : Clamped(v, floor_, ceiling_);
  }

 private:
  VectorOf<T> floor_, ceiling_, slope_;
  bool leaks_;
};

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
