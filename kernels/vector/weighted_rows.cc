#include "kernels/vector/weighted_rows.h"

#include <algorithm>

#include "core/simd.h"
#include "kernels/scratch.h"

// This file is read again for each target.
#ifndef HWY_TARGET_INCLUDE
namespace sluice::internal {
namespace {

template <typename T>
struct Loops {
  void (*rows)(std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, int64_t width, T* to);
  void (*pixels)(const Weights<T>& across, const T* row, int64_t channels, T* to);
};

}  // namespace
}  // namespace sluice::internal
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/weighted_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

template <int kVectors, typename D, typename T>
HWY_INLINE void SumVectors(D d, std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, T* to) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  hn::Vec<D> sums[kVectors];
  SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(d);
  for (const WeightedRow<T>& term : terms) {
    const auto weight = hn::Set(d, term.weight);
    const T* row = from + term.row * stride;
    SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
        hn::MulAdd(weight, hn::LoadU(d, row + v * kStep), sums[v]);
  }
  SLUICE_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, to + v * kStep);
}

// The last vector may cover some numbers again. A row that is too short for one takes a narrower.
template <int64_t kStep, typename T>
HWY_INLINE void SumFrom(int64_t at, std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, int64_t width,
                        T* to) {
  if constexpr (kStep > 1) {
    if (width < kStep) return SumFrom<kStep / 2>(at, terms, from, stride, width, to);
  }
  for (; at < width; at += kStep) {
    const int64_t first = std::min(at, width - kStep);
    SumVectors<1>(hn::CappedTag<T, kStep>(), terms, from + first, stride, to + first);
  }
}

template <typename T>
void SumRowsOf(std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, int64_t width, T* to) {
  constexpr int64_t kStep = kLanesOf<T>;
  int64_t at = 0;
  for (; at + 8 * kStep <= width; at += 8 * kStep) SumVectors<8>(TagOf<T>(), terms, from + at, stride, to + at);
  if (at + 4 * kStep <= width) {
    SumVectors<4>(TagOf<T>(), terms, from + at, stride, to + at);
    at += 4 * kStep;
  }
  SumFrom<kStep>(at, terms, from, stride, width, to);
}

// `row` may be read a vector past its end.
template <typename T>
void SumPixelsOf(const Weights<T>& across, const T* row, int64_t channels, T* to) {
  constexpr hn::CappedTag<T, 4> kFew;
  constexpr int64_t kStep = hn::MaxLanes(kFew);
  int64_t pixel = 0;
  // What spills over one pixel is written over by the next.
  for (; channels <= kStep && (across.size() - pixel) * channels >= kStep; ++pixel)
    SumVectors<1>(kFew, across[pixel], row, channels, to + pixel * channels);
  for (; pixel < across.size(); ++pixel) SumRowsOf(across[pixel], row, channels, channels, to + pixel * channels);
}

std::pair<Loops<float>, Loops<double>> BestLoops() {
  return {{SumRowsOf<float>, SumPixelsOf<float>}, {SumRowsOf<double>, SumPixelsOf<double>}};
}

}  // namespace

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {
namespace {

HWY_EXPORT(BestLoops);

template <typename T>
Loops<T> LoopsFor() {
  return std::get<Loops<T>>(HWY_DYNAMIC_DISPATCH(BestLoops)());
}

}  // namespace

template <typename T>
void SumRows(std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, int64_t width, T* to) {
  LoopsFor<T>().rows(terms, from, stride, width, to);
}

template <typename T>
void MultiplySparse(const Weights<T>& weights, const T* from, int64_t width, T* to, ThreadPool& pool) {
  const Loops<T> loops = LoopsFor<T>();
  const int64_t terms = 1 + weights.terms() / std::max<int64_t>(weights.size(), 1);
  pool.ParallelFor(weights.size(), terms * (4 + width / 4), [&](int64_t begin, int64_t end) {
    for (int64_t sum = begin; sum < end; ++sum) loops.rows(weights[sum], from, width, width, to + sum * width);
  });
}

template <typename T>
void Resample(const Weights<T>& down, const Weights<T>& across, const ImageSizes& sizes, const T* from, T* to,
              ThreadPool& pool) {
  constexpr int64_t kSpare = 4;
  const Loops<T> loops = LoopsFor<T>();
  const int64_t old_row = sizes.width * sizes.channels, new_row = across.size() * sizes.channels;
  if (new_row == 0 || down.size() == 0) return;
  const int64_t cycles = (1 + down.terms() / down.size()) * old_row / 4 + across.terms() * (2 + sizes.channels / 4);
  pool.ParallelFor(sizes.batch * down.size(), cycles, [&](int64_t begin, int64_t end) {
    const ScratchOf<T> between(old_row + kSpare);
    std::fill_n(between.data() + old_row, kSpare, T(0));
    for (int64_t row = begin; row < end; ++row) {
      loops.rows(down[row % down.size()], from + row / down.size() * sizes.height * old_row, old_row, old_row,
                 between.data());
      loops.pixels(across, between.data(), sizes.channels, to + row * new_row);
    }
  });
}

#define SLUICE_INSTANTIATE(T)                                                             \
  template void SumRows(std::span<const WeightedRow<T>>, const T*, int64_t, int64_t, T*); \
  template void MultiplySparse(const Weights<T>&, const T*, int64_t, T*, ThreadPool&);    \
  template void Resample(const Weights<T>&, const Weights<T>&, const ImageSizes&, const T*, T*, ThreadPool&)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
#endif
