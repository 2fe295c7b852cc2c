#include "ops/nn/conv_depthwise.h"

#include <algorithm>

#include "ops/common/simd.h"
#include "ops/linalg/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/nn/conv_depthwise.cc"
#include <hwy/foreach_target.h>

#include "ops/linalg/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Neighbouring output pixels of one row, all of whose windows have the same taps inside the image.
struct Run {
  const float *input, *filter;  // At the first of those taps.
  int64_t y_taps, x_taps;
  int64_t offset;  // Of the first pixel in the output.
};

// `kTaps` is the number of taps across, or 0 where only the run knows it.
template <int kPixels, int kTaps>
HWY_NOINLINE void ConvolveRun(const ConvShape& s, const Run& run, const ImageView& output, const Epilogue& epilogue) {
  const int64_t channels = s.in_channels, x_taps = kTaps ? kTaps : run.x_taps, y_taps = run.y_taps;
  const int64_t pixel_step = s.x.stride * channels, x_step = s.x.dilation * channels;
  const int64_t y_step = s.y.dilation * s.x.input * channels, filter_row = s.x.taps * channels, out_step = output.x;
  const Activator activate(epilogue.activation);
  const Epilogue e = epilogue.At(run.offset, 0);
  float* out = output.data + run.offset;
  const auto convolve = [&](int64_t c, int64_t count) SLUICE_INLINE_LAMBDA {
    Vector sums[kPixels];
    SLUICE_UNROLL for (Vector& sum : sums) sum = Splat(0);
    const float *in = run.input + c, *weights = run.filter + c;
    for (int64_t i = 0; i < y_taps; ++i, in += y_step, weights += filter_row) {
      for (int64_t j = 0; j < x_taps; ++j) {
        const Vector weight = Load(weights + j * channels, count);
        SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) {
          sums[p] = hn::MulAdd(Load(in + j * x_step + p * pixel_step, count), weight, sums[p]);
        }
      }
    }
    const Affine affine(e, c, count);
    SLUICE_UNROLL for (int p = 0; p < kPixels; ++p) {
      sums[p] = affine(sums[p]);
      if (e.addend) sums[p] = hn::Add(sums[p], Load(e.addend + p * out_step + c, count));
      Store(activate(sums[p]), out + p * out_step + c, count);
    }
  };
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) convolve(c, kLanes);
  if (c < channels) convolve(c, channels - c);
}

}  // namespace

void ConvolveRows(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                  const Epilogue& epilogue, Range rows) {
  const Range whole{s.x.Outputs(0).begin, s.x.Outputs(s.x.taps - 1).end};
  const bool three = s.x.taps == 3;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t image = row / s.y.output, y = row % s.y.output;
    const Range y_taps = s.y.Taps(y);
    for (int64_t x = 0; x < s.x.output;) {
      const Range x_taps = s.x.Taps(x);
      const int64_t pixel = (image * s.y.input + s.y.Input(y, y_taps.begin)) * s.x.input + s.x.Input(x, x_taps.begin);
      const Run run{input + pixel * s.in_channels, filter + (y_taps.begin * s.x.taps + x_taps.begin) * s.in_channels,
                    y_taps.size(), x_taps.size(), image * output.image + y * output.y + x * output.x};
      const int64_t alike = x >= whole.begin ? whole.end - x : 1;
      if (alike >= 4) {
        (three ? ConvolveRun<4, 3> : ConvolveRun<4, 0>)(s, run, output, epilogue);
        x += 4;
      } else if (alike >= 2) {
        ConvolveRun<2, 0>(s, run, output, epilogue);
        x += 2;
      } else {
        ConvolveRun<1, 0>(s, run, output, epilogue);
        x += 1;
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
          Vector sum = Splat(0);
          for (int64_t p = 0; p < xs.size(); ++p) {
            sum = hn::MulAdd(Load(in + p * step + c, count), Load(grad + p * channels + c, count), sum);
          }
          Store(hn::Add(sum, Load(tap + c, count)), tap + c, count);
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
  pool.ParallelFor(s.batch * s.y.output, s.x.output * s.filter_size() / 8, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(ConvolveRows)(s, input, filter, output, epilogue, {begin, end});
  });
}

void DepthwiseBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                             const Workspace& work) {
  const Range rows{0, s.batch * s.y.output};
  const int parts = UsefulThreads(4 * static_cast<double>(s.pixels() * s.filter_size()), work.pool.size());
  SumOverParts(parts, s.filter_size(), filter_grad, work, [&](int part, float* sums) {
    HWY_DYNAMIC_DISPATCH(BackpropFilterRows)(s, input, output_grad, rows.Part(part, parts), sums);
  });
}

}  // namespace sluice::internal
#endif
