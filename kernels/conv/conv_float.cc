#include "kernels/conv/conv_float.h"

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

Tensor RepeatChannels(const ConvShape& s, const float* input, const Workspace& work) {
  const int64_t times = s.group_out();
  Tensor repeated = work.allocate(s.input_size() * times);
  float* to = repeated.mutable_values<float>().data();
  work.pool.ParallelFor(s.input_size(), times, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) std::fill_n(to + i * times, times, input[i]);
  });
  return repeated;
}

void BackpropRepeatedInput(const ConvShape& s, const float* filter, const float* output_grad, float* input_grad,
                           const Workspace& work) {
  const int64_t times = s.group_out();
  Tensor repeated = work.allocate(s.input_size() * times);
  float* terms = repeated.mutable_values<float>().data();
  ConvolveBackpropInput(WithRepeatedChannels(s), filter, output_grad, terms, work);
  work.pool.ParallelFor(s.input_size(), times, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      input_grad[i] = std::accumulate(terms + i * times, terms + (i + 1) * times, 0.0F);
  });
}

}  // namespace

ConvAlgorithm ChooseAlgorithm(const ConvShape& s, FilterUse use) {
  if (s.depthwise()) return ConvAlgorithm::kDepthwise;
  if (IsNarrow(s)) return ConvAlgorithm::kNarrow;
  return WinogradPays(s, use) ? ConvAlgorithm::kWinograd : ConvAlgorithm::kDirect;
}

Tensor PrepareFilter(ConvAlgorithm algorithm, const ConvShape& s, const FilterView& filter, const Workspace& work) {
  switch (algorithm) {
    case ConvAlgorithm::kWinograd: return PrepareWinogradFilter(s, filter, work);
    case ConvAlgorithm::kDepthwise: return PrepareDepthwiseFilter(s, filter, work);
    case ConvAlgorithm::kNarrow: return PrepareNarrowFilter(s, filter, work);
    case ConvAlgorithm::kDirect: break;
  }
  return PrepareDirectFilter(s, filter, work);
}

void Convolve(ConvAlgorithm algorithm, const ConvShape& s, const float* input, const Filter& filter,
              const ImageView& output, const Epilogue& epilogue, const Workspace& work) {
  if (Multiplies(s)) {
    const Tensor repeated = RepeatChannels(s, input, work);
    return Convolve(algorithm, WithRepeatedChannels(s), repeated.values<float>().data(), filter, output, epilogue,
                    work);
  }
  switch (algorithm) {
    case ConvAlgorithm::kWinograd: return ConvolveWinograd(s, input, filter, output, epilogue, work.pool);
    case ConvAlgorithm::kDepthwise: return ConvolveDepthwise(s, input, filter.prepared, output, epilogue, work.pool);
    case ConvAlgorithm::kNarrow: return ConvolveNarrow(s, input, filter.prepared, output, epilogue, work.pool);
    case ConvAlgorithm::kDirect: return ConvolveDirect(s, input, filter.prepared, output, epilogue, work.pool);
  }
}

void ConvolveBackpropInput(const ConvShape& s, const float* filter, const float* output_grad, float* input_grad,
                           const Workspace& work) {
  if (Multiplies(s)) return BackpropRepeatedInput(s, filter, output_grad, input_grad, work);
  const auto has_gaps = [](const Window& w) { return w.taps < w.stride || std::gcd(w.stride, w.dilation) > 1; };
  if (has_gaps(s.y) || has_gaps(s.x)) {
    work.pool.ParallelFor(s.input_size(), 1,
                          [&](int64_t begin, int64_t end) { std::fill(input_grad + begin, input_grad + end, 0.0F); });
  }
  const FilterView f = FilterView::Of(s, filter);
  const int64_t pixel = s.in_channels, row = s.x.input * pixel;
  for (int64_t i = 0; i < std::min(s.y.stride, s.y.input); ++i) {
    const Phase y = PhaseOf(s.y, i);
    for (int64_t j = 0; y.window.taps > 0 && j < std::min(s.x.stride, s.x.input); ++j) {
      const Phase x = PhaseOf(s.x, j);
      if (x.window.taps == 0) continue;
      const ConvShape back{s.batch, y.window, x.window, s.out_channels, s.in_channels, s.groups};
      const FilterView taps{
          f.data + y.first_tap * f.y + x.first_tap * f.x, y.tap_step * f.y, x.tap_step * f.x, f.out, f.in, f.group};
      const ImageView pixels{input_grad + i * row + j * pixel, s.y.input * row, std::min(s.y.stride, s.y.input) * row,
                             std::min(s.x.stride, s.x.input) * pixel};
      const ConvAlgorithm algorithm = ChooseAlgorithm(back, FilterUse::kOnce);
      const Tensor prepared = PrepareFilter(algorithm, back, taps, work);
      Convolve(algorithm, back, output_grad, {taps, prepared.values<float>().data()}, pixels, {}, work);
    }
  }
}

void ConvolveBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                            const Workspace& work) {
  if (Multiplies(s)) {
    const Tensor repeated = RepeatChannels(s, input, work);
    return ConvolveBackpropFilter(WithRepeatedChannels(s), repeated.values<float>().data(), output_grad, filter_grad,
                                  work);
  }
  if (s.depthwise()) return DepthwiseBackpropFilter(s, input, output_grad, filter_grad, work);
  // Winograd's method would mix into a tap's gradient pixels that the tap never met.
  DirectBackpropFilter(s, input, output_grad, filter_grad, work);
}

void SumOverParts(const Grid& grid, int64_t size, float* total, const Workspace& work,
                  FunctionRef<void(Range rows, float* sums)> task) {
  const int parts = grid.tasks();
  if (parts == 1) return task(grid.block(0).units, total);
  const int64_t stride = RoundUp(size, 16);  // No two parts share a cache line.
  Tensor storage = work.allocate((parts - 1) * stride);
  float* others = storage.mutable_values<float>().data();
  work.pool.Run(parts,
                [&](int part) { task(grid.block(part).units, part == 0 ? total : others + (part - 1) * stride); });
  work.pool.ParallelFor(size, parts / 2, [&](int64_t begin, int64_t end) {
    for (const float* other = others; other != others + (parts - 1) * stride; other += stride) {
      for (int64_t i = begin; i < end; ++i) total[i] += other[i];
    }
  });
}

}  // namespace sluice::internal
