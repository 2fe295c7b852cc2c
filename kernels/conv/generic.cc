#include "kernels/conv/generic.h"

#include <cstring>

#include "sluice/dispatch.h"

namespace sluice::internal {
namespace {

// Calls `visit(input, filter, output)` with the offsets of one input element and of the runs of group_out() weights and
// outputs that it meets.
template <typename Visit>
void ForEachProduct(const ConvShape& s, Range images, Range taps, const Visit& visit) {
  const int64_t group_in = s.group_in(), group_out = s.group_out();
  for (int64_t image = images.begin; image < images.end; ++image) {
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t i = tap / s.x.taps, j = tap % s.x.taps;
      const Range ys = s.y.Outputs(i), xs = s.x.Outputs(j);
      for (int64_t y = ys.begin; y < ys.end; ++y) {
        for (int64_t x = xs.begin; x < xs.end; ++x) {
          int64_t input = ((image * s.y.input + s.y.Input(y, i)) * s.x.input + s.x.Input(x, j)) * s.in_channels;
          const int64_t output = ((image * s.y.output + y) * s.x.output + x) * s.out_channels;
          for (int64_t first = 0; first < s.out_channels; first += group_out) {
            for (int64_t c = 0; c < group_in; ++c) {
              visit(input++, (tap * group_in + c) * s.out_channels + first, output + first);
            }
          }
        }
      }
    }
  }
}

}  // namespace

void ConvolveGeneric(const ConvShape& s, ConvPart part, const Tensor& first, const Tensor& second, Tensor& result,
                     ThreadPool& pool) {
  std::memset(result.mutable_data(), 0, result.byte_size());
  Dispatch<TypeList<double, int64_t>>(result.dtype(), [&]<typename Element>() {
    using T = ComputeType<Element>;
    const T *a = static_cast<const T*>(first.data()), *b = static_cast<const T*>(second.data());
    T* sums = static_cast<T*>(result.mutable_data());
    const int64_t run = s.group_out(), work = s.pixels() * s.filter_size();
    const Range images{0, s.batch}, taps{0, s.y.taps * s.x.taps};
    const int64_t count = part == ConvPart::kFilter ? taps.size() : images.size();
    pool.ParallelFor(count, work / count, [&](int64_t begin, int64_t end) {
      if (part == ConvPart::kOutput) {
        ForEachProduct(s, {begin, end}, taps, [&](int64_t input, int64_t filter, int64_t output) {
          for (int64_t n = 0; n < run; ++n) sums[output + n] += a[input] * b[filter + n];
        });
      } else if (part == ConvPart::kInput) {
        ForEachProduct(s, {begin, end}, taps, [&](int64_t input, int64_t filter, int64_t output) {
          for (int64_t n = 0; n < run; ++n) sums[input] += a[filter + n] * b[output + n];
        });
      } else {
        ForEachProduct(s, images, {begin, end}, [&](int64_t input, int64_t filter, int64_t output) {
          for (int64_t n = 0; n < run; ++n) sums[filter + n] += a[input] * b[output + n];
        });
      }
    });
  });
}

void ConvolveOnce(const ConvShape& s, ConvPart part, const Tensor& first, const Tensor& second, Tensor& result,
                  const Workspace& work) {
  if (!IsFloating(result.dtype())) return ConvolveGeneric(s, part, first, second, result, work.pool);
  Dispatch<TypeList<float, double>>(result.dtype(), [&]<typename T>() {
    const T *a = first.values<T>().data(), *b = second.values<T>().data();
    T* out = result.mutable_values<T>().data();
    if (part == ConvPart::kInput) return ConvolveBackpropInput(s, a, b, out, work);
    if (part == ConvPart::kFilter) return ConvolveBackpropFilter(s, a, b, out, work);
    const ConvAlgorithm algorithm = ChooseAlgorithm<T>(s, FilterUse::kOnce);
    const auto plain = FilterViewOf<T>::Of(s, b);
    const Tensor prepared = PrepareFilter(algorithm, s, plain, work);
    Convolve(algorithm, s, a, {plain, prepared.values<T>().data()}, ImageViewOf<T>::Of(s, out), {}, work);
  });
}

}  // namespace sluice::internal
