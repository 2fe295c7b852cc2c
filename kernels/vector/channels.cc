#include "kernels/vector/channels.h"

#include <algorithm>

#include "core/simd.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/channels.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {

void MapRows(const ChannelMatrix& x, const ChannelMap& map, Range rows, float* output) {
  const Activator activate(map.epilogue.activation);
  const float *input = x.data, *addend = map.epilogue.addend;
  const int64_t channels = x.channels;
  // A few rows share the loads of each channel's constants, and memory is still read nearly in order.
  constexpr int64_t kLeastBandRows = 4, kBandFloats = 256;
  const int64_t band = std::max(kLeastBandRows, kBandFloats / channels);
  for (int64_t row = rows.begin; row < rows.end; row += band) {
    const int64_t end = std::min(row + band, rows.end) * channels;
    for (int64_t c = 0; c < channels; c += kLanes) {
      const int64_t count = channels - c;
      const Affine affine(map.epilogue, c, count);
      const Vector center = map.center ? Load(map.center + c, count) : Splat(0);
      const Vector addend_scale = map.addend_scale ? Load(map.addend_scale + c, count) : Splat(1);
      for (int64_t at = row * channels + c; at < end; at += channels) {
        Vector v = affine(hn::Sub(Load(input + at, count), center));
        if (addend) v = hn::MulAdd(Load(addend + at, count), addend_scale, v);
        Store(activate(v), output + at, count);
      }
    }
  }
}

// Sums x - x_center, and its product with y - y_center, down each column. A null center is zero.
void SumRows(const ChannelMatrix& x, const float* x_center, const float* y, const float* y_center, float* sums,
             float* products) {
  const int64_t channels = x.channels, end = x.rows * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const int64_t count = channels - c;
    const Vector x_mid = x_center ? Load(x_center + c, count) : Splat(0);
    const Vector y_mid = y_center ? Load(y_center + c, count) : Splat(0);
    Vector sum[] = {Splat(0), Splat(0)}, product[] = {Splat(0), Splat(0)};
    const auto add = [&](int chain, int64_t at) SLUICE_INLINE_LAMBDA {
      const Vector v = hn::Sub(Load(x.data + at, count), x_mid);
      sum[chain] = hn::Add(sum[chain], v);
      if (y) product[chain] = hn::MulAdd(v, hn::Sub(Load(y + at, count), y_mid), product[chain]);
    };
    int64_t at = c;
    for (; at + channels < end; at += 2 * channels) {
      add(0, at);
      add(1, at + channels);
    }
    if (at < end) add(0, at);
    Store(hn::Add(sum[0], sum[1]), sums + c, count);
    Store(hn::Add(product[0], product[1]), products + c, count);
  }
}

// The products go to `padded`, where zeros lie between the rows. Each window is summed from sums of three.
void SumWindows(const ChannelMatrix& x, const float* y, int64_t radius, float scale, float bias, float* out) {
  const int64_t channels = x.channels, stride = channels + radius, size = x.rows * stride + radius + 4 * kLanes;
  const Scratch scratch(2 * size);
  float *padded = scratch.data(), *triples = padded + size;
  std::fill_n(padded, size, 0.F);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t c = 0, at = row * channels; c < channels; c += kLanes, at += kLanes)
      Store(Load(x.data + at, channels - c) * Load(y + at, channels - c), padded + radius + row * stride + c);
  }
  for (int64_t at = 0; at + 2 * kLanes + 2 <= size; at += kLanes)
    Store(Load(padded + at) + Load(padded + at + 1) + Load(padded + at + 2), triples + at);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Vector sum = Splat(0);
      int64_t at = row * stride + c;
      const int64_t end = at + 2 * radius + 1;
      for (; at + 3 <= end; at += 3) sum = sum + Load(triples + at);
      for (; at < end; ++at) sum = sum + Load(padded + at);
      Store(hn::MulAdd(sum, Splat(scale), Splat(bias)), out + row * channels + c, channels - c);
    }
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(MapRows);
HWY_EXPORT(SumRows);
HWY_EXPORT(SumWindows);

namespace {

// Sums run in float32 over blocks that stay in the cache, and in float64 across them. `add` is given a block,
// its offset, room for three rows, and the two rows of totals of the thread's part.
ChannelSums SumBlocks(const ChannelMatrix& x, ThreadPool& pool,
                      FunctionRef<void(const ChannelMatrix&, int64_t, float*, double*, double*)> add) {
  // A block has enough rows to repay the sums across blocks, and few enough that float32 loses little.
  constexpr int64_t kBlockFloats = 32768, kLeastRows = 32, kMostRows = 512;
  const int64_t channels = x.channels, block = std::clamp(kBlockFloats / channels, kLeastRows, kMostRows);
  const int parts = static_cast<int>(std::clamp<int64_t>(x.rows * channels / kBlockFloats, 1, pool.size()));
  const int64_t stride = 2 * channels + 8;  // No two parts share a cache line.
  std::vector<double> totals(parts * stride);
  pool.Run(parts, [&](int part) {
    const Scratch scratch(3 * channels);
    const Range rows = Range{0, x.rows}.Part(part, parts);
    for (int64_t row = rows.begin; row < rows.end; row += block) {
      add({x.data + row * channels, std::min(block, rows.end - row), channels}, row * channels, scratch.data(),
          &totals[part * stride], &totals[part * stride + channels]);
    }
  });
  ChannelSums result{std::vector<double>(channels), std::vector<double>(channels)};
  for (int part = 0; part < parts; ++part) {
    for (int64_t c = 0; c < channels; ++c) {
      result.sums[c] += totals[part * stride + c];
      result.products[c] += totals[part * stride + channels + c];
    }
  }
  return result;
}

}  // namespace

void SumChannelWindows(const ChannelMatrix& x, const float* y, int64_t radius, float scale, float bias, float* out) {
  HWY_DYNAMIC_DISPATCH(SumWindows)(x, y, radius, scale, bias, out);
}

void MapChannels(const ChannelMatrix& x, const ChannelMap& map, float* output, ThreadPool& pool) {
  const auto map_rows = [&](const ChannelMatrix& matrix, const ChannelMap& how, Range rows) {
    pool.ParallelFor(rows.size(), 2 + matrix.channels / 2, [&](int64_t begin, int64_t end) {
      HWY_DYNAMIC_DISPATCH(MapRows)(matrix, how, {rows.begin + begin, rows.begin + end}, output);
    });
  };
  // A few channels would leave lanes idle, so 16 rows then count as one.
  constexpr int64_t kJoined = 16;
  if (x.channels >= 16 || x.rows < 16 * kJoined) return map_rows(x, map, {0, x.rows});
  const ChannelMatrix joined{x.data, x.rows / kJoined, x.channels * kJoined};
  float repeats[4][16 * kJoined], (*next)[16 * kJoined] = repeats;
  ChannelMap wide = map;
  for (const float** values : {&wide.center, &wide.epilogue.scale, &wide.epilogue.bias, &wide.addend_scale}) {
    if (!*values) continue;
    for (int64_t i = 0; i < kJoined; ++i) std::copy_n(*values, x.channels, *next + i * x.channels);
    *values = *next++;
  }
  map_rows(joined, wide, {0, joined.rows});
  map_rows(x, map, {joined.rows * kJoined, x.rows});
}

ChannelSums SumChannels(const ChannelMatrix& x, const float* y, const float* y_center, ThreadPool& pool) {
  return SumBlocks(
      x, pool, [&](const ChannelMatrix& block, int64_t offset, float* room, double* sums, double* products) {
        HWY_DYNAMIC_DISPATCH(SumRows)(block, nullptr, y ? y + offset : nullptr, y_center, room, room + x.channels);
        for (int64_t c = 0; c < x.channels; ++c) {
          sums[c] += room[c];
          products[c] += room[x.channels + c];
        }
      });
}

ChannelMoments MomentsOfChannels(const ChannelMatrix& x, ThreadPool& pool) {
  // Each block is summed about its own mean, and then moved to the first row, which float64 has the digits for.
  ChannelSums about_first =
      SumBlocks(x, pool, [&](const ChannelMatrix& block, int64_t, float* room, double* sums, double* squares) {
        float *center = room, *sum = room + x.channels, *square = sum + x.channels;
        const auto rows = static_cast<float>(block.rows);
        HWY_DYNAMIC_DISPATCH(SumRows)(block, nullptr, nullptr, nullptr, center, square);
        for (int64_t c = 0; c < x.channels; ++c) center[c] /= rows;
        HWY_DYNAMIC_DISPATCH(SumRows)(block, center, block.data, center, sum, square);
        for (int64_t c = 0; c < x.channels; ++c) {
          const double shift = double{center[c]} - x.data[c];
          sums[c] += sum[c] + rows * shift;
          squares[c] += square[c] + shift * (2 * sum[c] + rows * shift);
        }
      });
  ChannelMoments moments{std::move(about_first.sums), std::move(about_first.products)};
  const auto rows = static_cast<double>(x.rows);
  for (int64_t c = 0; c < x.channels; ++c) {
    const double shift = moments.means[c] / rows;
    moments.means[c] = shift + (x.rows > 0 ? x.data[c] : 0);
    moments.variances[c] = std::max(moments.variances[c] / rows - shift * shift, 0.0);
  }
  return moments;
}

}  // namespace sluice::internal
#endif
