#include "kernels/conv/depthwise.h"

#include <algorithm>

#include "kernels/vector/gates.h"
#include "kernels/vector/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cc"
#include <hwy/foreach_target.h>
#include <array>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Neighbouring output pixels of one row.
struct Run {
  const float *input, *filter;  // At the first tap that is used.
  int64_t y_taps, x_taps;
  int64_t offset;  // Of the first pixel in the output.
};

// Calls `accumulate(c, count, sums)` for each vector of channels, and writes the sums through the epilogue.
template <int kPixels, typename Accumulate>
HWY_INLINE void ForChannels(int64_t channels, const Run& run, const ImageView& output, const Epilogue& epilogue,
                            const Accumulate& accumulate) {
  const Activator activate(epilogue.activation);
  const Epilogue e = epilogue.At(run.offset, 0);
  float* const first = output.data + run.offset;
  const int64_t step = output.x;
  const auto convolve = [&](int64_t c, int64_t count) SLUICE_INLINE_LAMBDA {
    Vector sums[kPixels];
    SLUICE_UNROLL for (Vector& sum : sums) sum = Splat(0);
    accumulate(c, count, sums);
    const Affine affine(e, c, count);
    SLUICE_UNROLL for (Vector& sum : sums) sum = affine(sum);
    if (e.addend) {
      SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = hn::Add(sums[p], Load(e.addend + p * step + c, count));
    }
    float* out = first + c;
    SLUICE_UNROLL for (const Vector sum : sums) {
      Store(activate(sum), out, count);
      out = Pinned(out + step);
    }
  };
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) convolve(c, kLanes);
  if (c < channels) convolve(c, channels - c);
  if (HWY_LIKELY(!e.activation.gates())) return;
  int64_t pixels[kPixels];
  SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) pixels[p] = p * step;
  ApplyGate(e.activation.gate, first, pixels, channels);
}

// For any filter. All the windows of the run have the same taps inside the image.
template <int kPixels>
HWY_NOINLINE void ConvolveRun(const ConvShape& s, const Run run, const ImageView& output, const Epilogue& epilogue) {
  const int64_t channels = s.in_channels, pixel_step = s.x.stride * channels, x_step = s.x.dilation * channels;
  const int64_t y_step = s.y.dilation * s.x.input * channels, filter_row = s.x.taps * channels;
  ForChannels<kPixels>(channels, run, output, epilogue,
                       [&](int64_t c, int64_t count, Vector* sums) SLUICE_INLINE_LAMBDA {
                         const float *in = run.input + c, *weights = run.filter + c;
                         for (int64_t i = 0; i < run.y_taps; ++i, in += y_step, weights += filter_row) {
                           for (int64_t j = 0; j < run.x_taps; ++j) {
                             const Vector weight = Load(weights + j * channels, count);
                             SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) {
                               sums[p] = hn::MulAdd(Load(in + j * x_step + p * pixel_step, count), weight, sums[p]);
                             }
                           }
                         }
                       });
}

// Each input is loaded once for all the windows that it is under. `inside` has the run's columns of input that aren't
// padding, which is at most half a window at either end.
template <int kTaps, int kStride, int kPixels>
HWY_NOINLINE void SlideRun(const ConvShape& s, const Run run, Range inside, const ImageView& output,
                           const Epilogue& epilogue) {
  constexpr int kColumns = (kPixels - 1) * kStride + kTaps;
  const int64_t channels = s.in_channels, y_step = s.y.dilation * s.x.input * channels;
  ForChannels<kPixels>(
      channels, run, output, epilogue, [&](int64_t c, int64_t count, Vector* sums) SLUICE_INLINE_LAMBDA {
        const float *row = run.input + c, *filter = run.filter + c;
        for (int64_t i = 0; i < run.y_taps; ++i, row += y_step) {
          Vector weights[kTaps];
          SLUICE_UNROLL for (Vector& weight : weights) weight = Load(filter, count), filter += channels;
          const float* in = row;
          _Pragma("GCC unroll 32") for (int column = 0; column < kColumns; ++column, in = Pinned(in + channels)) {
            if ((column < kTaps / 2 && column < inside.begin) ||
                (column >= kColumns - kTaps / 2 && column >= inside.end))
              continue;
            const Vector v = Load(in, count);
            SLUICE_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
              const int at = column - tap, p = at / kStride;
              if (at >= 0 && at % kStride == 0 && p < kPixels) sums[p] = hn::MulAdd(v, weights[tap], sums[p]);
            }
          }
        }
      });
}

// With the weights and an input, 16 registers hold up to eight sums. Images are mostly multiples of seven or eight
// wide.
constexpr int kRunLengths[] = {8, 7, 4};
using Slide = decltype(&SlideRun<3, 1, 8>);
using Slides = std::array<Slide, std::size(kRunLengths)>;

template <int kTaps, int kStride>
constexpr Slides kSlides = {SlideRun<kTaps, kStride, kRunLengths[0]>, SlideRun<kTaps, kStride, kRunLengths[1]>,
                            SlideRun<kTaps, kStride, kRunLengths[2]>};

// Null if the window has none.
const Slides* SlidesFor(const Window& x) {
  if (x.dilation != 1 || x.stride > 2) return nullptr;
  if (x.taps == 3) return x.stride == 1 ? &kSlides<3, 1> : &kSlides<3, 2>;
  if (x.taps == 5) return x.stride == 1 ? &kSlides<5, 1> : &kSlides<5, 2>;
  return x.taps == 7 && x.stride == 1 ? &kSlides<7, 1> : nullptr;
}

// The place in kRunLengths of the best for what is left of a row.
size_t RunFor(int64_t pixels) {
  if (pixels < kRunLengths[1]) return 2;
  return pixels % kRunLengths[1] == 0 && pixels % kRunLengths[0] != 0 ? 1 : 0;
}

}  // namespace

void ConvolveRows(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                  const Epilogue& epilogue, Range rows, Range cols) {
  const Range whole{s.x.Outputs(0).begin, s.x.Outputs(s.x.taps - 1).end};
  const Slides* slides = SlidesFor(s.x);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    const Range y_taps = s.y.Taps(y);
    const auto run = [&](int64_t x, Range x_taps) {
      const int64_t pixel = (image * s.y.input + s.y.Input(y, y_taps.begin)) * s.x.input + s.x.Input(x, x_taps.begin);
      return Run{input + pixel * s.in_channels, filter + (y_taps.begin * s.x.taps + x_taps.begin) * s.in_channels,
                 y_taps.size(), x_taps.size(), image * output.image + y * output.y + x * output.x};
    };
    for (int64_t x = cols.begin, done = 0; x < cols.end; x += done) {
      const size_t kind = RunFor(cols.end - x);
      done = kRunLengths[kind];
      const int64_t first = s.x.Input(x), end = first + s.x.Span(done), margin = s.x.taps / 2;
      if (slides && x + done <= cols.end && first >= -margin && end <= s.x.input + margin) {
        (*slides)[kind](s, run(x, {0, s.x.taps}), {-first, s.x.input - first}, output, epilogue);
      } else {
        done = x >= whole.begin && x + 4 <= std::min(whole.end, cols.end) ? 4 : 1;
        (done == 4 ? ConvolveRun<4> : ConvolveRun<1>)(s, run(x, s.x.Taps(x)), output, epilogue);
      }
    }
  }
}

void BackpropFilterRows(const ConvShape& s, const float* input, const float* output_grad, Range rows, float* sums) {
  const int64_t channels = s.in_channels, step = s.x.stride * channels;
  std::fill_n(sums, s.filter_size(), 0.0F);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    const Range y_taps = s.y.Taps(y);
    for (int64_t i = y_taps.begin; i < y_taps.end; ++i) {
      for (int64_t j = 0; j < s.x.taps; ++j) {
        const Range xs = s.x.Outputs(j);
        if (xs.size() <= 0) continue;
        const float* in =
            input + ((image * s.y.input + s.y.Input(y, i)) * s.x.input + s.x.Input(xs.begin, j)) * channels;
        const float* grad = output_grad + (row * s.x.output + xs.begin) * channels;
        float* tap = sums + (i * s.x.taps + j) * channels;
        for (int64_t c = 0; c < channels; c += kLanes) {
          const int64_t count = channels - c;
          Vector chains[] = {Load(tap + c, count), Splat(0), Splat(0), Splat(0)};
          const auto add = [&](Vector& sum, int64_t p) SLUICE_INLINE_LAMBDA {
            sum = hn::MulAdd(Load(in + p * step + c, count), Load(grad + p * channels + c, count), sum);
          };
          int64_t p = 0;
          for (; p + 4 <= xs.size(); p += 4) {
            SLUICE_UNROLL for (int n = 0; n < 4; ++n) add(chains[n], p + n);
          }
          for (; p < xs.size(); ++p) add(chains[0], p);
          Store((chains[0] + chains[1]) + (chains[2] + chains[3]), tap + c, count);
        }
      }
    }
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ConvolveRows);
HWY_EXPORT(BackpropFilterRows);

Tensor PrepareDepthwiseFilter(const ConvShape& s, const FilterView& f, const Workspace& work) {
  Tensor prepared = work.allocate(s.filter_size());
  float* to = prepared.mutable_values<float>().data();
  for (int64_t i = 0; i < s.y.taps; ++i) {
    for (int64_t j = 0; j < s.x.taps; ++j) {
      const float* tap = f.data + i * f.y + j * f.x;
      for (int64_t g = 0, outputs = s.group_out(); g < s.groups; ++g) {
        for (int64_t n = 0; n < outputs; ++n) *to++ = tap[g * f.group + n * f.out];
      }
    }
  }
  return prepared;
}

void ConvolveDepthwise(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                       const Epilogue& epilogue, ThreadPool& pool) {
  const int64_t rows = s.batch * s.y.output, pixel_cycles = s.filter_size() / 8;
  const auto convolve = [&](Range some_rows, Range cols) {
    HWY_DYNAMIC_DISPATCH(ConvolveRows)(s, input, filter, output, epilogue, some_rows, cols);
  };
  if (rows < pool.size()) {  // As of one sequence.
    return pool.ParallelFor(s.x.output, rows * pixel_cycles,
                            [&](int64_t begin, int64_t end) { convolve({0, rows}, {begin, end}); });
  }
  pool.ParallelFor(rows, s.x.output * pixel_cycles,
                   [&](int64_t begin, int64_t end) { convolve({begin, end}, {0, s.x.output}); });
}

void DepthwiseBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                             const Workspace& work) {
  const int threads = UsefulThreads(4 * static_cast<double>(s.pixels() * s.filter_size()), work.pool.size());
  SumOverParts(
      Grid::OfRows(s.batch * s.y.output, 4, threads), s.filter_size(), filter_grad, work,
      [&](Range rows, float* sums) { HWY_DYNAMIC_DISPATCH(BackpropFilterRows)(s, input, output_grad, rows, sums); });
}

}  // namespace sluice::internal
#endif
