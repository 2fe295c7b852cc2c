#include "kernels/conv/depthwise.h"

#include <algorithm>

#include "core/simd.h"
#include "kernels/vector/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cc"
#include <hwy/foreach_target.h>
#include <array>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Neighbouring output pixels of one row.
template <typename T>
struct Run {
  const T *input, *filter;  // At the first tap that is used.
  int64_t y_taps, x_taps;
  int64_t offset;  // Of the first pixel in the output.
};

// Calls `accumulate(c, count, sums)` for each vector of channels, and writes the sums through the epilogue.
template <int kPixels, typename Accumulate, typename T>
HWY_INLINE void ForChannels(int64_t channels, const Run<T>& run, const ImageViewOf<T>& output,
                            const EpilogueOf<T>& epilogue, const Accumulate& accumulate) {
  const Activator<T> activate(epilogue.activation);
  const EpilogueOf<T> e = epilogue.At(run.offset, 0);
  T* const first = output.data + run.offset;
  const int64_t step = output.x;
  const auto convolve = [&](int64_t c, int64_t count) SLUICE_INLINE_LAMBDA {
    VectorOf<T> sums[kPixels];
    SLUICE_UNROLL for (VectorOf<T>& sum : sums) sum = Splat<T>(0);
    accumulate(c, count, sums);
    const Affine affine(e, c, count);
    SLUICE_UNROLL for (VectorOf<T>& sum : sums) sum = affine(sum);
    if (e.addend) {
      SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = hn::Add(sums[p], Load(e.addend + p * step + c, count));
    }
    T* out = first + c;
    SLUICE_UNROLL for (const VectorOf<T> sum : sums) {
      Store(activate(sum), out, count);
      out = Pinned(out + step);
    }
  };
  int64_t c = 0;
  for (; c + kLanesOf<T> <= channels; c += kLanesOf<T>) convolve(c, kLanesOf<T>);
  if (c < channels) convolve(c, channels - c);
  if (HWY_LIKELY(!e.activation.gates())) return;
  int64_t pixels[kPixels];
  SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) pixels[p] = p * step;
  GateIfAsked(e.activation, first, pixels, channels);
}

// For any filter. All the windows of the run have the same taps inside the image.
template <int kPixels, typename T>
HWY_NOINLINE void ConvolveRun(const ConvShape& s, const Run<T> run, const ImageViewOf<T>& output,
                              const EpilogueOf<T>& epilogue) {
  const int64_t channels = s.in_channels, pixel_step = s.x.stride * channels, x_step = s.x.dilation * channels;
  const int64_t y_step = s.y.dilation * s.x.input * channels, filter_row = s.x.taps * channels;
  ForChannels<kPixels>(channels, run, output, epilogue,
                       [&](int64_t c, int64_t count, VectorOf<T>* sums) SLUICE_INLINE_LAMBDA {
                         const T *in = run.input + c, *weights = run.filter + c;
                         for (int64_t i = 0; i < run.y_taps; ++i, in += y_step, weights += filter_row) {
                           for (int64_t j = 0; j < run.x_taps; ++j) {
                             const VectorOf<T> weight = Load(weights + j * channels, count);
                             SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) {
                               sums[p] = hn::MulAdd(Load(in + j * x_step + p * pixel_step, count), weight, sums[p]);
                             }
                           }
                         }
                       });
}

// Each input is loaded once for all the windows that it is under. `inside` has the run's columns of input that aren't
// padding, which is at most half a window at either end.
template <int kTaps, int kStride, int kPixels, typename T>
HWY_NOINLINE void SlideRun(const ConvShape& s, const Run<T> run, Range inside, const ImageViewOf<T>& output,
                           const EpilogueOf<T>& epilogue) {
  constexpr int kColumns = (kPixels - 1) * kStride + kTaps;
  const int64_t channels = s.in_channels, y_step = s.y.dilation * s.x.input * channels;
  ForChannels<kPixels>(
      channels, run, output, epilogue, [&](int64_t c, int64_t count, VectorOf<T>* sums) SLUICE_INLINE_LAMBDA {
        const T *row = run.input + c, *filter = run.filter + c;
        for (int64_t i = 0; i < run.y_taps; ++i, row += y_step) {
          VectorOf<T> weights[kTaps];
          SLUICE_UNROLL for (VectorOf<T>& weight : weights) weight = Load(filter, count), filter += channels;
          const T* in = row;
          _Pragma("GCC unroll 32") for (int column = 0; column < kColumns; ++column, in = Pinned(in + channels)) {
            if ((column < kTaps / 2 && column < inside.begin) ||
                (column >= kColumns - kTaps / 2 && column >= inside.end))
              continue;
            const VectorOf<T> v = Load(in, count);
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
template <typename T>
using Slides = std::array<decltype(&SlideRun<3, 1, 8, T>), std::size(kRunLengths)>;

template <int kTaps, int kStride, typename T>
constexpr Slides<T> kSlides = {SlideRun<kTaps, kStride, kRunLengths[0], T>, SlideRun<kTaps, kStride, kRunLengths[1], T>,
                               SlideRun<kTaps, kStride, kRunLengths[2], T>};

// Null if the window has none.
template <typename T>
const Slides<T>* SlidesFor(const Window& x) {
  if (x.dilation != 1 || x.stride > 2) return nullptr;
  if (x.taps == 3) return x.stride == 1 ? &kSlides<3, 1, T> : &kSlides<3, 2, T>;
  if constexpr (std::is_same_v<T, float>) {  // Wider ones would take long to compile, and float64 seldom has them.
    if (x.taps == 5) return x.stride == 1 ? &kSlides<5, 1, T> : &kSlides<5, 2, T>;
    if (x.taps == 7 && x.stride == 1) return &kSlides<7, 1, T>;
  }
  return nullptr;
}

// The place in kRunLengths of the best for what is left of a row.
size_t RunFor(int64_t pixels) {
  if (pixels < kRunLengths[1]) return 2;
  return pixels % kRunLengths[1] == 0 && pixels % kRunLengths[0] != 0 ? 1 : 0;
}

template <typename T>
void ConvolveRows(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                  const EpilogueOf<T>& epilogue, Range rows, Range cols) {
  const Range whole{s.x.Outputs(0).begin, s.x.Outputs(s.x.taps - 1).end};
  const Slides<T>* slides = SlidesFor<T>(s.x);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    const Range y_taps = s.y.Taps(y);
    const auto run = [&](int64_t x, Range x_taps) {
      const int64_t pixel = (image * s.y.input + s.y.Input(y, y_taps.begin)) * s.x.input + s.x.Input(x, x_taps.begin);
      return Run<T>{input + pixel * s.in_channels, filter + (y_taps.begin * s.x.taps + x_taps.begin) * s.in_channels,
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
        (done == 4 ? ConvolveRun<4, T> : ConvolveRun<1, T>)(s, run(x, s.x.Taps(x)), output, epilogue);
      }
    }
  }
}

template <typename T>
void BackpropFilterRows(const ConvShape& s, const T* input, const T* output_grad, Range rows, T* sums) {
  const int64_t channels = s.in_channels, step = s.x.stride * channels;
  std::fill_n(sums, s.filter_size(), T(0));
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    const Range y_taps = s.y.Taps(y);
    for (int64_t i = y_taps.begin; i < y_taps.end; ++i) {
      for (int64_t j = 0; j < s.x.taps; ++j) {
        const Range xs = s.x.Outputs(j);
        if (xs.size() <= 0) continue;
        const T* in = input + ((image * s.y.input + s.y.Input(y, i)) * s.x.input + s.x.Input(xs.begin, j)) * channels;
        const T* grad = output_grad + (row * s.x.output + xs.begin) * channels;
        T* tap = sums + (i * s.x.taps + j) * channels;
        for (int64_t c = 0; c < channels; c += kLanesOf<T>) {
          const int64_t count = channels - c;
          VectorOf<T> chains[] = {Load(tap + c, count), Splat<T>(0), Splat<T>(0), Splat<T>(0)};
          const auto add = [&](VectorOf<T>& sum, int64_t p) SLUICE_INLINE_LAMBDA {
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

}  // namespace

DepthwiseLoops FindDepthwiseLoops() {
  return {{ConvolveRows<float>, BackpropFilterRows<float>}, {ConvolveRows<double>, BackpropFilterRows<double>}};
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(FindDepthwiseLoops);

template <typename T>
static DepthwiseLoopsOf<T> BestLoops() {
  return std::get<DepthwiseLoopsOf<T>>(HWY_DYNAMIC_DISPATCH(FindDepthwiseLoops)());
}

template <typename T>
Tensor PrepareDepthwiseFilter(const ConvShape& s, const FilterViewOf<T>& f, const Workspace& work) {
  Tensor prepared = work.allocate(s.filter_size());
  T* to = prepared.mutable_values<T>().data();
  for (int64_t i = 0; i < s.y.taps; ++i) {
    for (int64_t j = 0; j < s.x.taps; ++j) {
      const T* tap = f.data + i * f.y + j * f.x;
      for (int64_t g = 0, outputs = s.group_out(); g < s.groups; ++g) {
        for (int64_t n = 0; n < outputs; ++n) *to++ = tap[g * f.group + n * f.out];
      }
    }
  }
  return prepared;
}

template <typename T>
void ConvolveDepthwise(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                       const EpilogueOf<T>& epilogue, ThreadPool& pool) {
  const int64_t rows = s.batch * s.y.output, pixel_cycles = s.filter_size() / 8;
  const auto convolve = [&](Range some_rows, Range cols) {
    BestLoops<T>().convolve(s, input, filter, output, epilogue, some_rows, cols);
  };
  if (rows < pool.size()) {  // As of one sequence. Threads then take runs of pixels.
    const int64_t width = s.x.output;
    return pool.ParallelFor(rows * width, pixel_cycles, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / width; row * width < end; ++row)
        convolve({row, row + 1}, {std::max<int64_t>(begin - row * width, 0), std::min(end - row * width, width)});
    });
  }
  pool.ParallelFor(rows, s.x.output * pixel_cycles,
                   [&](int64_t begin, int64_t end) { convolve({begin, end}, {0, s.x.output}); });
}

template <typename T>
void DepthwiseBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                             const Workspace& work) {
  const int threads = UsefulThreads(4 * static_cast<double>(s.pixels() * s.filter_size()), work.pool.size());
  SumOverParts(Grid::OfRows(s.batch * s.y.output, 4, threads), s.filter_size(), filter_grad, work,
               [&](Range rows, T* sums) { BestLoops<T>().backprop_filter(s, input, output_grad, rows, sums); });
}

#define SLUICE_INSTANTIATE(T)                                                                                        \
  template Tensor PrepareDepthwiseFilter(const ConvShape&, const FilterViewOf<T>&, const Workspace&);                \
  template void ConvolveDepthwise(const ConvShape&, const T*, const T*, const ImageViewOf<T>&, const EpilogueOf<T>&, \
                                  ThreadPool&);                                                                      \
  template void DepthwiseBackpropFilter(const ConvShape&, const T*, const T*, T*, const Workspace&)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
#endif
