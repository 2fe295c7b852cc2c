#include "kernels/conv/conv.h"

#include <algorithm>
#include <numeric>

#include "kernels/conv/depthwise.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/narrow.h"
#include "kernels/conv/winograd.h"

namespace sluice::internal {
namespace {

// The inputs whose position is `phase` modulo the stride all meet the same taps, so their gradient is a convolution of
// the output's gradient, of stride 1, with those taps in reverse.
struct Phase {
  Window window;
  int64_t first_tap = 0, tap_step = 0;
};

Phase PhaseOf(const Window& w, int64_t phase) {
  const int64_t divisor = std::gcd(w.stride, w.dilation), step = w.stride / divisor;
  Phase p{
      {.input = w.output, .output = CeilDiv(w.input - phase, w.stride), .taps = 0, .dilation = w.dilation / divisor}};
  for (int64_t tap = w.taps - 1; tap >= std::max<int64_t>(0, w.taps - step); --tap) {
    const int64_t position = phase + w.padding - tap * w.dilation;
    if (position % w.stride != 0) continue;
    p.window.taps = tap / step + 1;
    p.window.padding = -position / w.stride;
    p.first_tap = tap;
    p.tap_step = -step;
  }
  return p;
}

// A depthwise convolution with several outputs for each channel is a plain one of an input whose channels repeat.
bool Multiplies(const ConvShape& s) { return s.depthwise() && s.group_out() > 1; }

ConvShape WithRepeatedChannels(const ConvShape& s) {
  return {s.batch, s.y, s.x, s.out_channels, s.out_channels, s.out_channels};
}

template <typename T>
Tensor RepeatChannels(const ConvShape& s, const T* input, const Workspace& work) {
  const int64_t times = s.group_out();
  Tensor repeated = work.allocate(s.input_size() * times);
  T* to = repeated.mutable_values<T>().data();
  work.pool.ParallelFor(s.input_size(), times, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) std::fill_n(to + i * times, times, input[i]);
  });
  return repeated;
}

template <typename T>
void BackpropRepeatedInput(const ConvShape& s, const T* filter, const T* output_grad, T* input_grad,
                           const Workspace& work) {
  const int64_t times = s.group_out();
  Tensor repeated = work.allocate(s.input_size() * times);
  T* terms = repeated.mutable_values<T>().data();
  ConvolveBackpropInput(WithRepeatedChannels(s), filter, output_grad, terms, work);
  work.pool.ParallelFor(s.input_size(), times, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      input_grad[i] = std::accumulate(terms + i * times, terms + (i + 1) * times, T(0));
  });
}

}  // namespace

template <typename T>
ConvAlgorithm ChooseAlgorithm(const ConvShape& s, FilterUse use) {
  if (s.depthwise()) return ConvAlgorithm::kDepthwise;
  if (IsNarrow(s)) return ConvAlgorithm::kNarrow;
  return std::is_same_v<T, float> && WinogradPays(s, use) ? ConvAlgorithm::kWinograd : ConvAlgorithm::kDirect;
}

template <typename T>
Tensor PrepareFilter(ConvAlgorithm algorithm, const ConvShape& s, const FilterViewOf<T>& filter,
                     const Workspace& work) {
  if constexpr (std::is_same_v<T, float>) {
    if (algorithm == ConvAlgorithm::kWinograd) return PrepareWinogradFilter(s, filter, work);
  }
  if (algorithm == ConvAlgorithm::kDepthwise) return PrepareDepthwiseFilter(s, filter, work);
  if (algorithm == ConvAlgorithm::kNarrow) return PrepareNarrowFilter(s, filter, work);
  return PrepareDirectFilter(s, filter, work);
}

template <typename T>
void Convolve(ConvAlgorithm algorithm, const ConvShape& s, const T* input, const FilterOf<T>& filter,
              const ImageViewOf<T>& output, const EpilogueOf<T>& epilogue, const Workspace& work) {
  if (Multiplies(s)) {
    const Tensor repeated = RepeatChannels(s, input, work);
    return Convolve(algorithm, WithRepeatedChannels(s), repeated.values<T>().data(), filter, output, epilogue, work);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (algorithm == ConvAlgorithm::kWinograd) return ConvolveWinograd(s, input, filter, output, epilogue, work.pool);
  }
  if (algorithm == ConvAlgorithm::kDepthwise)
    return ConvolveDepthwise(s, input, filter.prepared, output, epilogue, work.pool);
  if (algorithm == ConvAlgorithm::kNarrow)
    return ConvolveNarrow(s, input, filter.prepared, output, epilogue, work.pool);
  ConvolveDirect(s, input, filter.prepared, output, epilogue, work.pool);
}

template <typename T>
void ConvolveBackpropInput(const ConvShape& s, const T* filter, const T* output_grad, T* input_grad,
                           const Workspace& work) {
  if (Multiplies(s)) return BackpropRepeatedInput(s, filter, output_grad, input_grad, work);
  const auto has_gaps = [](const Window& w) { return w.taps < w.stride || std::gcd(w.stride, w.dilation) > 1; };
  if (has_gaps(s.y) || has_gaps(s.x)) {
    work.pool.ParallelFor(s.input_size(), 1,
                          [&](int64_t begin, int64_t end) { std::fill(input_grad + begin, input_grad + end, T(0)); });
  }
  const FilterViewOf<T> f = FilterViewOf<T>::Of(s, filter);
  const int64_t pixel = s.in_channels, row = s.x.input * pixel;
  for (int64_t i = 0; i < std::min(s.y.stride, s.y.input); ++i) {
    const Phase y = PhaseOf(s.y, i);
    for (int64_t j = 0; y.window.taps > 0 && j < std::min(s.x.stride, s.x.input); ++j) {
      const Phase x = PhaseOf(s.x, j);
      if (x.window.taps == 0) continue;
      const ConvShape back{s.batch, y.window, x.window, s.out_channels, s.in_channels, s.groups};
      const FilterViewOf<T> taps{
          f.data + y.first_tap * f.y + x.first_tap * f.x, y.tap_step * f.y, x.tap_step * f.x, f.out, f.in, f.group};
      const ImageViewOf<T> pixels{input_grad + i * row + j * pixel, s.y.input * row,
                                  std::min(s.y.stride, s.y.input) * row, std::min(s.x.stride, s.x.input) * pixel};
      const ConvAlgorithm algorithm = ChooseAlgorithm<T>(back, FilterUse::kOnce);
      const Tensor prepared = PrepareFilter(algorithm, back, taps, work);
      Convolve(algorithm, back, output_grad, {taps, prepared.values<T>().data()}, pixels, {}, work);
    }
  }
}

template <typename T>
void ConvolveBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                            const Workspace& work) {
  if (Multiplies(s)) {
    const Tensor repeated = RepeatChannels(s, input, work);
    return ConvolveBackpropFilter(WithRepeatedChannels(s), repeated.values<T>().data(), output_grad, filter_grad, work);
  }
  if (s.depthwise()) return DepthwiseBackpropFilter(s, input, output_grad, filter_grad, work);
  // Winograd's method would mix into a tap's gradient pixels that the tap never met.
  DirectBackpropFilter(s, input, output_grad, filter_grad, work);
}

template <typename T>
void SumOverParts(const Grid& grid, int64_t size, T* total, const Workspace& work,
                  std::type_identity_t<FunctionRef<void(Range rows, T* sums)>> task) {
  const int parts = grid.tasks();
  if (parts == 1) return task(grid.block(0).units, total);
  const int64_t stride = RoundUp(size, 16);  // No two parts share a cache line.
  Tensor storage = work.allocate((parts - 1) * stride);
  T* others = storage.mutable_values<T>().data();
  work.pool.Run(parts,
                [&](int part) { task(grid.block(part).units, part == 0 ? total : others + (part - 1) * stride); });
  work.pool.ParallelFor(size, parts / 2, [&](int64_t begin, int64_t end) {
    for (const T* other = others; other != others + (parts - 1) * stride; other += stride) {
      for (int64_t i = begin; i < end; ++i) total[i] += other[i];
    }
  });
}

#define SLUICE_INSTANTIATE(T)                                                                                  \
  template ConvAlgorithm ChooseAlgorithm<T>(const ConvShape&, FilterUse);                                      \
  template Tensor PrepareFilter(ConvAlgorithm, const ConvShape&, const FilterViewOf<T>&, const Workspace&);    \
  template void Convolve(ConvAlgorithm, const ConvShape&, const T*, const FilterOf<T>&, const ImageViewOf<T>&, \
                         const EpilogueOf<T>&, const Workspace&);                                              \
  template void ConvolveBackpropInput(const ConvShape&, const T*, const T*, T*, const Workspace&);             \
  template void ConvolveBackpropFilter(const ConvShape&, const T*, const T*, T*, const Workspace&);            \
  template void SumOverParts<T>(const Grid&, int64_t, T*, const Workspace&, FunctionRef<void(Range, T*)>)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
