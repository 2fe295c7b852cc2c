#include "kernels/conv/winograd.h"

#include <algorithm>

#include "kernels/conv/winograd_transforms.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"

namespace sluice::internal {
namespace {

constexpr int64_t kMaxBlockTiles = 96, kMaxChannels = 1024;

// An odd number of cache lines, or the 36 points of a tile would crowd into one set.
int64_t PointStride(int64_t tiles, int64_t row_stride) { return (CeilDiv(tiles * row_stride, 16) | 1) * 16; }

// How many of `tiles` to transform at once: as many as stay in the cache, but enough to repay a pass over the filter.
int64_t BlockTiles(int64_t tiles, int64_t floats_per_point) {
  const int64_t most = std::clamp<int64_t>(CacheFloats() / (kTilePoints * floats_per_point), 30, kMaxBlockTiles);
  return std::min(RoundUp(CeilDiv(tiles, CeilDiv(tiles, most)), 2), tiles);
}

void ConvolveTiles(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                   const Epilogue& epilogue, Range tiles, Range cols) {
  const GemmKernels& kernels = BestGemmKernels();
  const WinogradTransforms& transform = BestWinogradTransforms();
  const int64_t depth = s.in_channels, point_size = PackedSize(depth, s.out_channels);
  const int64_t in_stride = RoundUp(depth, kernels.lanes), out_stride = RoundUp(cols.size(), kernels.lanes);
  const int64_t block = BlockTiles(tiles.size(), std::max(in_stride, out_stride));
  const int64_t point_stride = PointStride(block, std::max(in_stride, out_stride));
  // Each point's product overwrites the operand of the point before, which halves the memory in use.
  const Scratch scratch((kTilePoints + 1) * point_stride);
  const PointMatrices in{scratch.data() + point_stride, point_stride, in_stride};
  const PointMatrices out{scratch.data(), point_stride, out_stride};

  int64_t a_rows[kMaxBlockTiles], c_rows[kMaxBlockTiles], a_cols[kMaxChannels];
  Axis(block, in_stride).Offsets({0, block}, a_rows);
  Axis(block, out_stride).Offsets({0, block}, c_rows);
  Axis(depth, 1).Offsets({0, depth}, a_cols);
  PanelProduct panel{.depth = depth, .a_rows = a_rows, .a_cols = a_cols, .c_rows = c_rows};
  for (int64_t t = tiles.begin; t < tiles.end; t += block) {
    const Range some{t, std::min(t + block, tiles.end)};
    transform.input(s, input, some, in);
    panel.rows = some.size();
    for (int point = 0; point < kTilePoints; ++point) {
      panel.a = in.at(point);
      for (int64_t j = cols.begin; j < cols.end; j += kernels.panel_width) {
        panel.cols = panel.b_stride = std::min(kernels.panel_width, cols.begin + out_stride - j);
        panel.b = filter + point * point_size + j * depth;
        panel.c = out.at(point) + (j - cols.begin);
        panel.FetchPackedAhead(j + panel.cols < cols.end
                                   ? panel.b + panel.cols * depth
                                   : filter + (point + 1) % kTilePoints * point_size + cols.begin * depth,
                               kernels.panel_width);
        kernels.multiply(panel);
      }
    }
    transform.output(s, out, some, cols, output, epilogue);
  }
}

// Writes the gradient of the transformed filter that is due to `tiles`.
void BackpropTiles(const ConvShape& s, const float* input, const float* output_grad, Range tiles, float* sums) {
  const WinogradTransforms& transform = BestWinogradTransforms();
  const int64_t lanes = BestGemmKernels().lanes;
  const int64_t in_stride = RoundUp(s.in_channels, lanes), out_stride = RoundUp(s.out_channels, lanes);
  const int64_t block = BlockTiles(tiles.size(), in_stride + out_stride);
  const int64_t in_point = PointStride(block, in_stride), out_point = PointStride(block, out_stride);
  const Scratch scratch(kTilePoints * (in_point + out_point));
  const PointMatrices in{scratch.data(), in_point, in_stride}, out{in.at(kTilePoints), out_point, out_stride};
  for (int64_t t = tiles.begin; t < tiles.end; t += block) {
    const Range some{t, std::min(t + block, tiles.end)};
    transform.input(s, input, some, in);
    transform.output_grad(s, output_grad, some, out);
    for (int point = 0; point < kTilePoints; ++point) {
      float* c = sums + point * s.in_channels * s.out_channels;
      Gemm({.a = {in.at(point), {s.in_channels, 1}, {some.size(), in_stride}},
            .b = {out.at(point), {some.size(), out_stride}, {s.out_channels, 1}},
            .c = c,
            .c_rows = {s.in_channels, s.out_channels},
            .epilogue = {.addend = t == tiles.begin ? nullptr : c}});
    }
  }
}

}  // namespace

bool WinogradPays(const ConvShape& s) {
  const auto dense = [](const Window& w) { return (w.taps == 3 || w.taps == 5) && w.stride == 1 && w.dilation == 1; };
  if (!dense(s.y) || !dense(s.x) || s.y.taps != s.x.taps || s.groups != 1) return false;
  if (s.in_channels < 16 || s.out_channels < 16 || s.in_channels > kMaxChannels) return false;
  // In multiply-adds: transforming one channel of a tile, and fetching one weight from memory.
  constexpr double kTransform = 600, kFetch = 20;
  const auto tiles = static_cast<double>(Tiling(s).count), pairs = static_cast<double>(s.in_channels * s.out_channels);
  const double winograd = std::max(tiles, kFetch) * kTilePoints * pairs +
                          tiles * kTransform * static_cast<double>(s.in_channels + s.out_channels);
  const double direct = std::max(static_cast<double>(s.pixels()), kFetch) * static_cast<double>(s.filter_size());
  return winograd < 0.85 * direct;
}

Tensor PrepareWinogradFilter(const ConvShape& s, const FilterView& f, const Workspace& work) {
  const int64_t taps = s.x.taps, size = PackedSize(s.in_channels, s.out_channels);
  Tensor packed = work.allocate(taps * taps * size), transformed = work.allocate(kTilePoints * size);
  float *from = packed.mutable_values<float>().data(), *to = transformed.mutable_values<float>().data();
  work.pool.ParallelFor(taps * taps, size, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) {
      PackMatrix({f.data + t / taps * f.y + t % taps * f.x, {s.in_channels, f.in}, {s.out_channels, f.out}},
                 from + t * size);
    }
  });
  work.pool.ParallelFor(size, 16, [&](int64_t begin, int64_t end) {
    BestWinogradTransforms().filter(taps, from, size, {begin, end}, to);
  });
  return transformed;
}

void ConvolveWinograd(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                      const Epilogue& epilogue, ThreadPool& pool) {
  // Threads that share a tile each transform it, so they divide the channels only where the tiles are few.
  const Grid grid = Grid::OfRows(Tiling(s).count, 18, pool.size());
  const int64_t col_parts = std::clamp<int64_t>(pool.size() / grid.tasks(), 1, CeilDiv(s.out_channels, PanelWidth()));
  pool.Run(static_cast<int>(grid.tasks() * col_parts), [&](int task) {
    ConvolveTiles(s, input, filter, output, epilogue, grid.block(static_cast<int>(task / col_parts)).units,
                  Range{0, s.out_channels}.Part(task % col_parts, col_parts, PanelWidth()));
  });
}

void WinogradBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                            const Workspace& work) {
  const int64_t size = s.in_channels * s.out_channels;
  const Grid grid = Grid::OfRows(Tiling(s).count, 8, work.pool.size());
  Tensor transformed = work.allocate(kTilePoints * size);
  float* total = transformed.mutable_values<float>().data();
  SumOverParts(grid, kTilePoints * size, total, work,
               [&](Range tiles, float* sums) { BackpropTiles(s, input, output_grad, tiles, sums); });
  work.pool.ParallelFor(size, 16, [&](int64_t begin, int64_t end) {
    BestWinogradTransforms().filter_grad(s.x.taps, total, size, {begin, end}, filter_grad);
  });
}

}  // namespace sluice::internal
