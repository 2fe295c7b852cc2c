#include "kernels/conv/pool.h"

#include <algorithm>

#include "core/simd.h"
#include "kernels/vector/weighted_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/pool.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// The part of a window that lies inside the image, for one vector of channels.
struct Taps {
  int64_t first, height, width, row, pixel;

  template <typename Visit>
  HWY_INLINE void ForEach(const Visit& visit) const {
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; ++j) visit(first + i * row + j * pixel);
    }
  }
};

// Several vectors of channels share the loop over the taps.
template <Pooling kPooling, int kVectors, typename D, typename T>
HWY_INLINE void ReduceWindow(D d, const Taps& taps, const T* images, T* result) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  // NaN is looked for on the side, which keeps the chain of maxima short.
  hn::Vec<D> found[kVectors], nan[kVectors];
  SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) found[v] = nan[v] =
      kPooling == Pooling::kMax ? hn::LoadU(d, images + taps.first + v * kStep) : hn::Zero(d);
  taps.ForEach([&](int64_t at) SLUICE_INLINE_LAMBDA {
    SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto x = hn::LoadU(d, images + at + v * kStep);
      found[v] = kPooling == Pooling::kMax ? hn::Max(found[v], x) : hn::Add(found[v], x);
      if constexpr (kPooling == Pooling::kMax) nan[v] = hn::IfThenElse(hn::Eq(x, x), nan[v], x);
    }
  });
  SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) {
    if constexpr (kPooling == Pooling::kMax) {
      hn::StoreU(hn::IfThenElse(hn::Eq(nan[v], nan[v]), found[v], nan[v]), d, result + v * kStep);
    } else if constexpr (std::is_floating_point_v<T>) {
      hn::StoreU(hn::Div(found[v], hn::Set(d, static_cast<T>(taps.height * taps.width))), d, result + v * kStep);
    }
  }
}

constexpr bool Reduces(Pooling pooling) { return pooling == Pooling::kMax || pooling == Pooling::kMean; }

template <Pooling kPooling, typename D, typename T>
HWY_INLINE void PoolWindow(D d, const Taps& taps, int64_t output, const T* images, const T* values, T* result) {
  const auto load = [d](const T* from) SLUICE_INLINE_LAMBDA { return hn::LoadU(d, from); };
  if constexpr (Reduces(kPooling)) {
    ReduceWindow<kPooling, 1>(d, taps, images, result + output);
  } else if constexpr (kPooling == Pooling::kMaxGrad) {
    auto largest = load(images + taps.first);
    taps.ForEach([&](int64_t at) SLUICE_INLINE_LAMBDA {
      largest = hn::IfThenElse(hn::Gt(load(images + at), largest), load(images + at), largest);
    });
    auto left = load(values + output);
    taps.ForEach([&](int64_t at) SLUICE_INLINE_LAMBDA {
      const auto v = load(images + at);
      const auto hit = hn::Or(hn::Eq(v, largest), hn::Not(hn::Eq(largest, largest)));
      hn::StoreU(hn::Add(load(result + at), hn::IfThenElseZero(hit, left)), d, result + at);
      left = hn::IfThenZeroElse(hit, left);
    });
  } else if constexpr (kPooling == Pooling::kMaxGradGrad) {
    auto largest = load(images + taps.first), picked = load(values + taps.first);
    taps.ForEach([&](int64_t at) SLUICE_INLINE_LAMBDA {
      const auto larger = hn::Gt(load(images + at), largest);
      largest = hn::IfThenElse(larger, load(images + at), largest);
      picked = hn::IfThenElse(larger, load(values + at), picked);
    });
    hn::StoreU(picked, d, result + output);
  }
}

// `rows` counts the output rows of all the images in turn. For a gradient, it covers whole images.
template <Pooling kPooling, typename T>
void PoolRows(const PoolShape& s, const T* images, const T* values, T* result, Range rows) {
  const int64_t channels = s.channels, image_size = s.y.input * s.x.input * channels;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    if (y == 0 && kPooling == Pooling::kMaxGrad) std::fill_n(result + image * image_size, image_size, T{0});
    const Range ys = s.y.Taps(y);
    for (int64_t x = 0; x < s.x.output; ++x) {
      const Range xs = s.x.Taps(x);
      Taps taps{image * image_size + (s.y.Input(y, ys.begin) * s.x.input + s.x.Input(x, xs.begin)) * channels,
                ys.size(), xs.size(), s.x.input * channels, channels};
      int64_t output = (row * s.x.output + x) * channels;
      const int64_t end = output + channels;
      if constexpr (std::is_floating_point_v<T>) {
        constexpr int64_t kStep = kLanesOf<T>;
        for (; Reduces(kPooling) && output + 4 * kStep <= end; output += 4 * kStep, taps.first += 4 * kStep)
          ReduceWindow<kPooling, 4>(TagOf<T>(), taps, images, result + output);
        for (; output + kStep <= end; output += kStep, taps.first += kStep) {
          PoolWindow<kPooling>(TagOf<T>(), taps, output, images, values, result);
        }
        // Where results are only stored, the last vector may cover some channels again.
        if (Reduces(kPooling) && channels > kStep && output < end) {
          taps.first += end - kStep - output;
          PoolWindow<kPooling>(TagOf<T>(), taps, end - kStep, images, values, result);
          continue;
        }
        const hn::CappedTag<T, 16 / sizeof(T)> few;
        for (constexpr int64_t kFew = hn::MaxLanes(few); output + kFew <= end; output += kFew, taps.first += kFew) {
          PoolWindow<kPooling>(few, taps, output, images, values, result);
        }
      }
      for (; output < end; ++output, ++taps.first) {
        PoolWindow<kPooling>(hn::CappedTag<T, 1>(), taps, output, images, values, result);
      }
    }
  }
}

template <typename T>
void PoolRowsOf(Pooling pooling, const PoolShape& s, const void* images, const void* values, void* result, Range rows) {
  constexpr decltype(&PoolRows<Pooling::kMax, T>) kFunctions[] = {
      PoolRows<Pooling::kMax, T>, PoolRows<Pooling::kMaxGrad, T>, PoolRows<Pooling::kMaxGradGrad, T>,
      PoolRows<Pooling::kMean, T>};
  kFunctions[static_cast<int>(pooling)](s, static_cast<const T*>(images), static_cast<const T*>(values),
                                        static_cast<T*>(result), rows);
}

}  // namespace

void PoolRowsOfType(DType dtype, Pooling pooling, const PoolShape& s, const void* images, const void* values,
                    void* result, Range rows) {
  if (dtype == DType::kFloat) return PoolRowsOf<float>(pooling, s, images, values, result, rows);
  if (dtype == DType::kDouble) return PoolRowsOf<double>(pooling, s, images, values, result, rows);
  PoolRowsOf<int64_t>(pooling, s, images, values, result, rows);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

namespace {

HWY_EXPORT(PoolRowsOfType);

// For each input, its share in the outputs whose windows cover it.
template <typename T>
Weights<T> SharesOf(const Window& window) {
  std::vector<WeightedRow<T>> shares(window.output);
  for (int64_t output = 0; output < window.output; ++output)
    shares[output] = {output, 1 / static_cast<T>(window.Taps(output).size())};
  std::vector<Range> covering(window.input);
  Range outputs;
  for (int64_t input = 0; input < window.input; ++input) {
    while (outputs.end < window.output && window.Input(outputs.end) <= input) ++outputs.end;
    while (outputs.begin < outputs.end && window.Input(outputs.begin, window.taps - 1) < input) ++outputs.begin;
    covering[input] = outputs;
  }
  return {std::move(shares), std::move(covering)};
}

template <typename T>
void ShareOut(const PoolShape& s, const Tensor& values, Tensor& result, ThreadPool& pool) {
  Resample(SharesOf<T>(s.y), SharesOf<T>(s.x), {s.batch, s.y.output, s.x.output, s.channels}, values.values<T>().data(),
           result.mutable_values<T>().data(), pool);
}

}  // namespace

void Pool(Pooling pooling, const PoolShape& s, const Tensor& images, const Tensor& values, Tensor& result,
          ThreadPool& pool) {
  if (pooling == Pooling::kMeanGrad)
    return (result.dtype() == DType::kFloat ? ShareOut<float> : ShareOut<double>)(s, values, result, pool);
  // Windows overlap, so one thread adds up all of an image's gradient.
  const int64_t rows = pooling == Pooling::kMaxGrad ? s.y.output : 1;
  const int64_t taps = std::min(s.y.taps, s.y.input) * std::min(s.x.taps, s.x.input);
  pool.ParallelFor(s.batch * s.y.output / rows, rows * s.x.output * taps * (2 + s.channels / 4),
                   [&](int64_t begin, int64_t end) {
                     HWY_DYNAMIC_DISPATCH(PoolRowsOfType)(result.dtype(), pooling, s, images.data(), values.data(),
                                                          result.mutable_data(), {begin * rows, end * rows});
                   });
}

}  // namespace sluice::internal
#endif
