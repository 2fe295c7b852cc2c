// Reductions of floats and of signed integers, a vector at a time.
#include <numeric>

#include "core/simd.h"
#include "ops/math/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/math/vector_reduce.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// The other lanes are `rest`.
template <typename T>
HWY_INLINE VectorOf<T> LoadOr(const T* from, int64_t count, VectorOf<T> rest) {
  return hn::IfThenElse(hn::FirstN(TagOf<T>(), count), Load(from, count), rest);
}

template <typename T>
struct Sum {
  static constexpr Reduction kReduction = Reduction::kSum;
  static constexpr T kIdentity = 0;
  static HWY_INLINE VectorOf<T> Combine(VectorOf<T> x, VectorOf<T> y) { return x + y; }
  static HWY_INLINE T Fold(VectorOf<T> x) { return Total(x); }
};

template <typename T>
struct Prod {
  static constexpr Reduction kReduction = Reduction::kProd;
  static constexpr T kIdentity = 1;
  static HWY_INLINE VectorOf<T> Combine(VectorOf<T> x, VectorOf<T> y) { return x * y; }
  static HWY_INLINE T Fold(VectorOf<T> x) {
    T lanes[kLanesOf<T>];
    Store(x, lanes);
    return std::accumulate(lanes, std::end(lanes), kIdentity, internal::Combine<kReduction>());
  }
};

// NaN passes through.
template <typename T, bool kIsMax>
struct Extreme {
  using Limits = std::numeric_limits<T>;
  static constexpr Reduction kReduction = kIsMax ? Reduction::kMax : Reduction::kMin;
  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  static constexpr T kIdentity = kIsMax ? kLowest : kHighest;

  static HWY_INLINE VectorOf<T> Combine(VectorOf<T> x, VectorOf<T> y) {
    if constexpr (Limits::has_quiet_NaN) {
      return hn::IfThenElse(hn::Or(kIsMax ? x < y : y < x, hn::IsNaN(y)), y, x);
    } else {
      return kIsMax ? hn::Max(x, y) : hn::Min(x, y);
    }
  }
  static HWY_INLINE T Fold(VectorOf<T> x) {
    if constexpr (Limits::has_quiet_NaN) {
      if (!hn::AllFalse(TagOf<T>(), hn::IsNaN(x))) return Limits::quiet_NaN();
    }
    return hn::GetLane(kIsMax ? hn::MaxOfLanes(TagOf<T>(), x) : hn::MinOfLanes(TagOf<T>(), x));
  }
};

// Folding a vector takes longer than going along so short a row.
template <typename R, int kCount, typename T>
void EachShortRow(const T* x, int64_t rows, int64_t stride, T* out) {
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    T result = x[0];
    bool has_nan = result != result;
    SLUICE_UNROLL for (int i = 1; i < kCount; ++i) {
      has_nan |= x[i] != x[i];
      if constexpr (R::kReduction == Reduction::kMax) {
        result = std::max(result, x[i]);
      } else if constexpr (R::kReduction == Reduction::kMin) {
        result = std::min(result, x[i]);
      } else {
        result = internal::Combine<R::kReduction>()(result, x[i]);
      }
    }
    out[row] = has_nan ? std::numeric_limits<T>::quiet_NaN() : result;
  }
}

template <typename R, typename T>
void EachRow(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  using V = VectorOf<T>;
  constexpr int64_t kStep = kLanesOf<T>;
  if (count == 2) return EachShortRow<R, 2>(static_cast<const T*>(in), rows, stride, static_cast<T*>(out));
  if (count == 3) return EachShortRow<R, 3>(static_cast<const T*>(in), rows, stride, static_cast<T*>(out));
  if (count == 4) return EachShortRow<R, 4>(static_cast<const T*>(in), rows, stride, static_cast<T*>(out));
  const V identity = Splat<T>(R::kIdentity);
  for (int64_t row = 0; row < rows; ++row) {
    const T* x = static_cast<const T*>(in) + row * stride;
    V a = identity, b = identity, c = identity, d = identity;
    int64_t left = count;
    for (; left >= 4 * kStep; left -= 4 * kStep, x += 4 * kStep) {
      a = R::Combine(a, Load(x));
      b = R::Combine(b, Load(x + kStep));
      c = R::Combine(c, Load(x + 2 * kStep));
      d = R::Combine(d, Load(x + 3 * kStep));
    }
    if (left < count) a = R::Combine(R::Combine(a, b), R::Combine(c, d));
    for (; left >= kStep; left -= kStep, x += kStep) a = R::Combine(a, Load(x));
    if (left > 0) a = R::Combine(a, LoadOr(x, left, identity));
    static_cast<T*>(out)[row] = R::Fold(a);
  }
}

template <typename R, typename T>
HWY_INLINE VectorOf<T> DownColumns(const T* x, int64_t rows, int64_t stride, int64_t lanes) {
  VectorOf<T> even = Splat<T>(R::kIdentity), odd = even;
  for (; rows >= 2; rows -= 2, x += 2 * stride) {
    even = R::Combine(even, Load(x, lanes));
    odd = R::Combine(odd, Load(x + stride, lanes));
  }
  return R::Combine(even, rows > 0 ? R::Combine(odd, Load(x, lanes)) : odd);
}

template <typename R, typename T>
void EachColumn(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  constexpr int64_t kStep = kLanesOf<T>;
  // Reading a few rows at once keeps memory streaming. Narrow rows lie so close together that more can go at once.
  const int64_t band = stride <= 4 * kStep ? 64 : 8;
  T* y = static_cast<T*>(out);
  for (int64_t row = 0; row < rows; row += band) {
    const T* x = static_cast<const T*>(in) + row * stride;
    const int64_t height = std::min(band, rows - row);
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      const VectorOf<T> part = DownColumns<R>(x + i, height, stride, kStep);
      Store(row == 0 ? part : R::Combine(Load(y + i), part), y + i);
    }
    if (const int64_t left = count - i; left > 0) {
      const VectorOf<T> part = DownColumns<R>(x + i, height, stride, left);
      Store(row == 0 ? part : R::Combine(Load(y + i, left), part), y + i, left);
    }
  }
}

template <typename R, typename T>
constexpr ReduceLoops kLoops = {EachRow<R, T>, EachColumn<R, T>};

template <typename T>
ReduceLoops LoopsOf(Reduction reduction) {
  if (reduction == Reduction::kSum) return kLoops<Sum<T>, T>;
  if (reduction == Reduction::kMax) return kLoops<Extreme<T, true>, T>;
  if (reduction == Reduction::kMin) return kLoops<Extreme<T, false>, T>;
  if constexpr (!std::is_same_v<T, int64_t>) return kLoops<Prod<T>, T>;
  return {};
}

}  // namespace

ReduceLoops FindReduceLoops(Reduction reduction, DType dtype) {
  switch (dtype) {
    case DType::kFloat: return LoopsOf<float>(reduction);
    case DType::kDouble: return LoopsOf<double>(reduction);
    case DType::kInt32: return LoopsOf<int32_t>(reduction);
    case DType::kInt64: return LoopsOf<int64_t>(reduction);
    default: return {};
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(FindReduceLoops);

ReduceLoops VectorReduceLoops(Reduction reduction, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindReduceLoops)(reduction, dtype);
}

}  // namespace sluice::internal
#endif
