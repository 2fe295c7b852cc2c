#include "kernels/signal/fourier.h"

// pocketfft's own includes must come first, since it is read inside each target's namespace.
#include <array>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "core/simd.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/signal/fourier.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {

// pocketfft asks for sizes that are no multiple of the alignment, which C doesn't allow and sanitizers refuse.
inline void* aligned_alloc(size_t alignment, size_t bytes) {
  return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

#undef POCKETFFT_HDRONLY_H
#define POCKETFFT_CACHE_SIZE 0
#define POCKETFFT_NO_MULTITHREADING
#include <pocketfft_hdronly.h>

namespace {

namespace fft = pocketfft::detail;

// A vector's worth of longer lines would not stay in the cache.
constexpr int64_t kLongestInLanes = 1 << 15;

template <typename T>
struct LanesOf {
  static constexpr int64_t kCount = kLanesOf<T>;
  using Type [[gnu::vector_size(kCount * sizeof(T))]] = T;
};

// Lines are brought into a buffer as rows of `lanes` numbers: one row for each real number, and two for a complex one.
template <typename T>
class Plan {
 public:
  Plan(Transform transform, int64_t length) : transform_(transform), length_(length) {
    const bool is_real = transform == Transform::kFromReals || transform == Transform::kToReals;
    if (is_real) {
      real_ = std::make_shared<fft::pocketfft_r<T>>(length);
    } else {
      complex_ = std::make_shared<fft::pocketfft_c<T>>(length);
    }
  }

  void operator()(const FourierLines& lines, Range which) const {
    int64_t line = which.begin;
    if constexpr (kLanesOf<T> > 1) {
      // Idle lanes cost less than a line or two alone.
      for (; which.end - line > 1 + kLanesOf<T> / 8 && length_ <= kLongestInLanes; line += kLanesOf<T>)
        Run<typename LanesOf<T>::Type>(lines, {line, std::min(line + kLanesOf<T>, which.end)});
    }
    for (; line < which.end; ++line) Run<T>(lines, {line, line + 1});
  }

 private:
  // Where one side's numbers are, counted in T.
  struct Side {
    Side(int64_t line_length, int64_t inner, int64_t parts, int64_t terms, Range lines)
        : parts(parts), terms(terms), step(inner * parts) {
      for (int64_t line = lines.begin; line < lines.end; ++line)
        starts[line - lines.begin] = (line / inner * line_length * inner + line % inner) * parts;
    }

    int64_t parts, terms, step;
    int64_t starts[kFourierBatch];
  };

  template <int64_t kWidth>
  static void Gather(const T* from, const Side& side, int64_t count, T* rows) {
    if (kWidth > 1 && count < kWidth) std::fill_n(rows, side.terms * side.parts * kWidth, T(0));
    if (side.step == side.parts && kWidth == 1)
      return void(std::copy_n(from + side.starts[0], side.terms * side.parts, rows));
    if (side.step == side.parts)
      return BestGemmKernels<T>().transpose(from, side.starts, count, side.terms * side.parts, rows, kWidth);
    for (int64_t i = 0; i < side.terms; ++i, from += side.step, rows += 2 * kWidth) {
      for (int64_t lane = 0; lane < count; ++lane) {
        rows[lane] = from[side.starts[lane]];
        rows[kWidth + lane] = from[side.starts[lane] + 1];
      }
    }
  }

  template <int64_t kWidth>
  static void Scatter(const T* rows, const Side& side, int64_t count, T* to) {
    const int64_t numbers = side.terms * side.parts;
    if (side.step == side.parts && kWidth == 1) return void(std::copy_n(rows, numbers, to + side.starts[0]));
    if (side.step == side.parts) {
      constexpr int64_t kBand = 64;
      int64_t offsets[kBand];
      Axis(kBand, kWidth).Offsets({0, kBand}, offsets);
      for (int64_t i = 0; i < numbers; i += kBand)
        BestGemmKernels<T>().transpose(rows + i * kWidth, offsets, std::min(kBand, numbers - i), count,
                                       to + side.starts[0] + i, numbers);
      return;
    }
    for (int64_t i = 0; i < side.terms; ++i, to += side.step, rows += 2 * kWidth) {
      for (int64_t lane = 0; lane < count; ++lane) {
        to[side.starts[lane]] = rows[lane];
        to[side.starts[lane] + 1] = rows[kWidth + lane];
      }
    }
  }

  // pocketfft leaves out the imaginary parts of a real spectrum that are always zero: its second number, and its last
  // if the length is even.
  template <typename V>
  void Run(const FourierLines& lines, Range which) const {
    constexpr int64_t kWidth = sizeof(V) / sizeof(T);
    const bool from_reals = transform_ == Transform::kFromReals, to_reals = transform_ == Transform::kToReals;
    const int64_t half = length_ / 2 + 1;
    const Side from(lines.from_length, lines.inner, from_reals ? 1 : 2, to_reals ? half : length_, which);
    const Side to(lines.to_length, lines.inner, to_reals ? 1 : 2, from_reals ? half : length_, which);
    const ScratchOf<T> scratch((real_ ? length_ + 2 : 2 * length_) * kWidth);
    V* const rows = reinterpret_cast<V*>(scratch.data());
    const T scale = T(1) / static_cast<T>(length_);
    Gather<kWidth>(static_cast<const T*>(lines.from), from, which.size(), scratch.data() + (from_reals ? kWidth : 0));
    if (from_reals) {
      real_->exec(rows + 1, T(1), true);
      rows[0] = rows[1];
      rows[1] = rows[length_ + 1] = V{};
    } else if (to_reals) {
      rows[1] = rows[0];
      real_->exec(rows + 1, scale, false);
    } else {
      const bool forward = transform_ == Transform::kForward;
      complex_->exec(reinterpret_cast<fft::cmplx<V>*>(rows), forward ? T(1) : scale, forward);
    }
    Scatter<kWidth>(scratch.data() + (to_reals ? kWidth : 0), to, which.size(), static_cast<T*>(lines.to));
  }

  Transform transform_;
  int64_t length_;
  std::shared_ptr<const fft::pocketfft_r<T>> real_;
  std::shared_ptr<const fft::pocketfft_c<T>> complex_;
};

}  // namespace

FourierPlan MakeFourierPlan(Transform transform, DType real, int64_t length) {
  return real == DType::kFloat ? FourierPlan(Plan<float>(transform, length))
                               : FourierPlan(Plan<double>(transform, length));
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(MakeFourierPlan);

FourierPlan PlanFourier(Transform transform, DType real, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(MakeFourierPlan)(transform, real, length);
}

}  // namespace sluice::internal
#endif
