// Reductions of float32, a vector at a time.
#include "kernels/vector/simd.h"
#include "ops/math/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/math/vector_reduce.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/math/vector_formulas-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using vec::Floats;
using vec::kLanes;
using vec::Tag;
using vec::formula::Numbers;

HWY_INLINE float UnlessNan(Floats lanes, Floats result) {
  return hn::AllFalse(Tag(), hn::IsNaN(lanes)) ? hn::GetLane(result) : std::numeric_limits<float>::quiet_NaN();
}

struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats Combine(Floats x, Floats y) { return x + y; }
  static HWY_INLINE float Fold(Floats x) { return hn::GetLane(hn::SumOfLanes(Tag(), x)); }
};
struct Max {
  static constexpr float kIdentity = -vec::kInfinity;
  static HWY_INLINE Floats Combine(Floats x, Floats y) { return vec::formula::Larger<Numbers>(x, y).lanes; }
  static HWY_INLINE float Fold(Floats x) { return UnlessNan(x, hn::MaxOfLanes(Tag(), x)); }
};
struct Min {
  static constexpr float kIdentity = vec::kInfinity;
  static HWY_INLINE Floats Combine(Floats x, Floats y) { return vec::formula::Smaller<Numbers>(x, y).lanes; }
  static HWY_INLINE float Fold(Floats x) { return UnlessNan(x, hn::MinOfLanes(Tag(), x)); }
};

template <typename R>
void EachRow(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  const Floats identity = vec::Splat(R::kIdentity);
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = static_cast<const float*>(in) + row * stride;
    Floats a = identity, b = identity, c = identity, d = identity;
    int64_t left = count;
    for (; left >= 4 * kLanes; left -= 4 * kLanes, x += 4 * kLanes) {
      a = R::Combine(a, vec::Load(x));
      b = R::Combine(b, vec::Load(x + kLanes));
      c = R::Combine(c, vec::Load(x + 2 * kLanes));
      d = R::Combine(d, vec::Load(x + 3 * kLanes));
    }
    if (left < count) a = R::Combine(R::Combine(a, b), R::Combine(c, d));
    for (; left >= kLanes; left -= kLanes, x += kLanes) a = R::Combine(a, vec::Load(x));
    if (left > 0) a = R::Combine(a, hn::IfThenElse(hn::FirstN(Tag(), left), vec::LoadFirst(x, left), identity));
    static_cast<float*>(out)[row] = R::Fold(a);
  }
}

template <typename R>
HWY_INLINE Floats DownColumns(const float* x, int64_t rows, int64_t stride, int64_t lanes) {
  Floats even = vec::Splat(R::kIdentity), odd = even;
  for (; rows >= 2; rows -= 2, x += 2 * stride) {
    even = R::Combine(even, lanes == kLanes ? vec::Load(x) : vec::LoadFirst(x, lanes));
    odd = R::Combine(odd, lanes == kLanes ? vec::Load(x + stride) : vec::LoadFirst(x + stride, lanes));
  }
  return R::Combine(even, rows > 0 ? R::Combine(odd, vec::LoadFirst(x, lanes)) : odd);
}

template <typename R>
void EachColumn(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  // Reading a few rows at once keeps memory streaming. Narrow rows lie so close together that more can go at once.
  const int64_t band = stride <= 4 * kLanes ? 64 : 8;
  float* y = static_cast<float*>(out);
  for (int64_t row = 0; row < rows; row += band) {
    const float* x = static_cast<const float*>(in) + row * stride;
    const int64_t height = std::min(band, rows - row);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      const Floats part = DownColumns<R>(x + i, height, stride, kLanes);
      vec::Store(row == 0 ? part : R::Combine(vec::Load(y + i), part), y + i);
    }
    if (const int64_t left = count - i; left > 0) {
      const Floats part = DownColumns<R>(x + i, height, stride, left);
      vec::StoreFirst(row == 0 ? part : R::Combine(vec::LoadFirst(y + i, left), part), y + i, left);
    }
  }
}

}  // namespace

ReduceLoops FindReduceLoops(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum: return {EachRow<Sum>, EachColumn<Sum>};
    case Reduction::kMax: return {EachRow<Max>, EachColumn<Max>};
    case Reduction::kMin: return {EachRow<Min>, EachColumn<Min>};
    default: return {};
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(FindReduceLoops);

ReduceLoops VectorReduceLoops(Reduction reduction) { return HWY_DYNAMIC_DISPATCH(FindReduceLoops)(reduction); }

}  // namespace sluice::internal
#endif
