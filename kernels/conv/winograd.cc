#include "kernels/conv/winograd.h"

#include <algorithm>

#include "kernels/conv/winograd_transforms.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"

namespace sluice::internal {
namespace {

// These two size the tables of offsets, which are on the stack.
constexpr int64_t kMostBlockTiles = 192, kMostChannels = 1024;
// With fewer tiles in a block, reading the filter takes longer than multiplying by it.
constexpr int64_t kLeastBlockTiles = 48;
// With fewer tiles than this each, threads divide the channels too, though each must then transform the tiles.
constexpr int64_t kLeastThreadTiles = 36;

// An odd number of cache lines, or the points of a tile would crowd into one set.
int64_t PointStride(int64_t tiles, int64_t row_stride) {
  return (CeilDiv(tiles * row_stride, kLineFloats) | 1) * kLineFloats;
}

// How many of `tiles` to transform at once: as many as stay in the cache, in blocks of about equal size.
int64_t BlockTiles(int64_t tiles, int64_t floats_per_tile) {
  const int64_t most = std::clamp(CacheFloats() / floats_per_tile, kLeastBlockTiles, kMostBlockTiles);
  return std::min(RoundUp(CeilDiv(tiles, CeilDiv(tiles, most)), 2), tiles);
}

void ConvolveTiles(const ConvOperands& conv, Range tiles, Range cols) {
  const GemmKernels<float>& kernels = BestGemmKernels();
  const WinogradTransforms& transform = BestWinogradTransforms();
  const ConvShape& s = conv.shape;
  const float* filter = conv.filter.prepared;
  const int points = Tiling(s).points;
  const int64_t depth = s.in_channels, point_size = PackedSize(depth, s.out_channels);
  const int64_t in_stride = RoundUp(depth, kernels.lanes), out_stride = RoundUp(cols.size(), kernels.lanes);
  const int64_t block = BlockTiles(tiles.size(), points * std::max(in_stride, out_stride));
  const int64_t point_stride = PointStride(block, std::max(in_stride, out_stride));
  // Each point's product overwrites the operand of the point before, which halves the memory in use.
  const Scratch scratch((points + 1) * point_stride);
  const PointMatrices in{scratch.data() + point_stride, point_stride, in_stride};
  const PointMatrices out{scratch.data(), point_stride, out_stride};

  int64_t a_rows[kMostBlockTiles], c_rows[kMostBlockTiles], a_cols[kMostChannels];
  Axis(block, in_stride).Offsets({0, block}, a_rows);
  Axis(block, out_stride).Offsets({0, block}, c_rows);
  Axis(depth, 1).Offsets({0, depth}, a_cols);
  PanelProduct<float> panel{.depth = depth, .a_rows = a_rows, .a_cols = a_cols, .c_rows = c_rows};
  for (int64_t t = tiles.begin; t < tiles.end; t += block) {
    const Range some{t, std::min(t + block, tiles.end)};
    transform.input(conv, some, in);
    panel.rows = some.size();
    for (int point = 0; point < points; ++point) {
      panel.a = in.at(point);
      const float* next_point = filter + (point + 1) % points * point_size + cols.begin * depth;
      for (int64_t j = cols.begin; j < cols.end; j += kernels.panel_width) {
        panel.cols = panel.b_stride = std::min(kernels.panel_width, cols.begin + out_stride - j);
        panel.b = filter + point * point_size + j * depth;
        panel.c = out.at(point) + (j - cols.begin);
        panel.FetchPackedAhead(j + panel.cols < cols.end ? panel.b + panel.cols * depth : next_point,
                               kernels.panel_width);
        kernels.multiply(panel);
      }
    }
    transform.output(conv, out, some, cols);
  }
}

}  // namespace

bool WinogradPays(const ConvShape& s, FilterUse use) {
  const auto dense = [](const Window& w) { return (w.taps == 3 || w.taps == 5) && w.stride == 1 && w.dilation == 1; };
  if (!dense(s.y) || !dense(s.x) || s.y.taps != s.x.taps || s.groups != 1 || s.in_channels > kMostChannels)
    return false;
  // In the time of a multiply-add: transforming one point of one channel, fetching a weight from memory, and
  // transforming a weight.
  constexpr double kTransform = 8, kFetch = 20, kPrepare = 30;
  // The estimate is rough, and the direct method needs less memory.
  constexpr double kLeastGain = 1.1;
  const Tiling tiling(s);
  const auto tiles = static_cast<double>(tiling.count), pairs = static_cast<double>(s.in_channels * s.out_channels);
  const double each_weight = std::max(tiles, kFetch) + (use == FilterUse::kOnce ? kPrepare : 0);
  const double each_point =
      each_weight * pairs + tiles * kTransform * static_cast<double>(s.in_channels + s.out_channels);
  const double direct = std::max(static_cast<double>(s.pixels()), kFetch) * static_cast<double>(s.filter_size());
  return tiling.points * each_point * kLeastGain < direct;
}

Tensor PrepareWinogradFilter(const ConvShape& s, const FilterView& f, const Workspace& work) {
  const int64_t taps = s.x.taps, size = PackedSize(s.in_channels, s.out_channels);
  Tensor packed = work.allocate(taps * taps * size), transformed = work.allocate(Tiling(s).points * size);
  float *from = packed.mutable_values<float>().data(), *to = transformed.mutable_values<float>().data();
  work.pool.ParallelFor(taps * taps, size, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      PackMatrix({f.data + t / taps * f.y + t % taps * f.x, {s.in_channels, f.in}, {s.out_channels, f.out}},
                 from + t * size);
    }
  });
  work.pool.ParallelFor(size, taps * taps, [&](int64_t begin, int64_t end) {
    BestWinogradTransforms().filter(taps, from, size, {begin, end}, to);
  });
  return transformed;
}

void ConvolveWinograd(const ConvShape& s, const float* input, const Filter& filter, const ImageView& output,
                      const Epilogue& epilogue, ThreadPool& pool) {
  const ConvOperands conv{s, input, filter, output, epilogue};
  const int64_t tiles = Tiling(s).count, row_parts = std::max<int64_t>(tiles / kLeastThreadTiles, 1);
  const int64_t col_parts = std::clamp<int64_t>(pool.size() / row_parts, 1, CeilDiv(s.out_channels, PanelWidth()));
  // Where the channels are too few to occupy the other threads, those take even fewer tiles.
  const bool has_idle = row_parts * col_parts < pool.size() * 3 / 4;
  const Grid grid =
      Grid::OfRows(tiles, kLeastThreadTiles / (has_idle ? 3 : 1), static_cast<int>(pool.size() / col_parts));
  pool.Run(static_cast<int>(grid.tasks() * col_parts), [&](int task) {
    ConvolveTiles(conv, grid.block(static_cast<int>(task / col_parts)).units,
                  Range{0, s.out_channels}.Part(task % col_parts, col_parts, PanelWidth()));
  });
}

}  // namespace sluice::internal
