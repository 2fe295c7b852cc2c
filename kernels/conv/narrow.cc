#include "kernels/conv/narrow.h"

#include <algorithm>
#include <array>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"

namespace sluice::internal {
namespace {

// More output channels than this fill the direct method's vectors well enough.
constexpr int kMostChannels = 4;
// The taps must fill a vector between them, and the product must be deep enough to repay the sum that follows it.
constexpr int64_t kLeastTaps = 4, kLeastInChannels = 16;
// Neighbouring bands both compute the rows that their windows share.
constexpr int64_t kLongestWindow = 16;

int64_t Shares(const ConvShape& s) { return s.y.taps * s.x.taps * s.out_channels; }

// Writes the output rows `rows` of one image. `shares` starts with input row `top`.
template <typename T>
void AddShares(const ConvShape& s, const T* shares, int64_t top, Range rows, int64_t image_offset,
               const ImageViewOf<T>& output, const EpilogueOf<T>& epilogue) {
  const auto finish = BestGemmKernels<T>().finish;
  const int64_t width = Shares(s), step = s.x.dilation * width + s.out_channels;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    const Range ys = s.y.Taps(y);
    for (int64_t x = 0; x < s.x.output; ++x) {
      const Range xs = s.x.Taps(x);
      std::array<T, kMostChannels> sums = {};  // A fixed width makes one vector. Spare lanes are ignored.
      for (int64_t i = ys.begin; i < ys.end; ++i) {
        int64_t at = ((s.y.Input(y, i) - top) * s.x.input + s.x.Input(x, xs.begin)) * width +
                     (i * s.x.taps + xs.begin) * s.out_channels;
        for (int64_t j = xs.begin; j < xs.end; ++j, at += step) {
          for (int c = 0; c < kMostChannels; ++c) sums[c] += shares[at + c];
        }
      }
      const int64_t offset = image_offset + y * output.y + x * output.x;
      const std::array<T, kMostChannels> totals = sums;
      finish(totals.data(), s.out_channels, epilogue.At(offset, 0), output.data + offset);
    }
  }
}

}  // namespace

bool IsNarrow(const ConvShape& s) {
  const auto compact = [](const Window& w) { return w.stride == 1 && w.Span(1) <= kLongestWindow; };
  return s.groups == 1 && s.out_channels <= kMostChannels && s.in_channels >= kLeastInChannels &&
         s.y.taps * s.x.taps >= kLeastTaps && compact(s.y) && compact(s.x);
}

template <typename T>
Tensor PrepareNarrowFilter(const ConvShape& s, const FilterViewOf<T>& f, const Workspace& work) {
  Tensor packed = work.allocate(PackedSize<T>(s.in_channels, Shares(s)));
  PackMatrix<T>({f.data, {s.in_channels, f.in}, {{s.y.taps, f.y}, {s.x.taps, f.x}, {s.out_channels, f.out}}},
                packed.mutable_values<T>().data());
  return packed;
}

template <typename T>
void ConvolveNarrow(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                    const EpilogueOf<T>& epilogue, ThreadPool& pool) {
  const int64_t width = Shares(s), row_size = std::max<int64_t>(s.x.input, 1) * width;
  // Neighbouring bands both compute the input rows that they share, so a band is several windows tall.
  const int64_t band = std::min(std::max(CacheElements<T>() / row_size, 4 * s.y.Span(1)), s.y.output);
  const int64_t row_cost = s.x.output * (30 + s.y.taps * s.x.taps + s.in_channels * CeilDiv(width, 16));
  pool.ParallelFor(s.batch * s.y.output, row_cost, [&](int64_t begin, int64_t end) {
    const ScratchOf<T> shares(s.y.Span(band) * row_size + kMostChannels);
    for (int64_t row = begin; row < end;) {
      const int64_t image = row / s.y.output, y = row % s.y.output;
      const Range rows{y, y + std::min({band, end - row, s.y.output - y})};
      const int64_t top = std::clamp<int64_t>(s.y.Input(y), 0, s.y.input);
      const int64_t pixels = (std::clamp(s.y.Input(y) + s.y.Span(rows.size()), top, s.y.input) - top) * s.x.input;
      Gemm<T>({.a = MatrixViewOf<T>::RowMajor(input + (image * s.y.input + top) * s.x.input * s.in_channels, pixels,
                                              s.in_channels),
               .b = MatrixViewOf<T>::RowMajor(nullptr, s.in_channels, width),
               .packed_b = filter,
               .c = shares.data(),
               .c_rows = {pixels, width}});
      AddShares(s, shares.data(), top, rows, image * output.image, output, epilogue);
      row += rows.size();
    }
  });
}

#define SLUICE_INSTANTIATE(T)                                                                                     \
  template Tensor PrepareNarrowFilter(const ConvShape&, const FilterViewOf<T>&, const Workspace&);                \
  template void ConvolveNarrow(const ConvShape&, const T*, const T*, const ImageViewOf<T>&, const EpilogueOf<T>&, \
                               ThreadPool&)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
