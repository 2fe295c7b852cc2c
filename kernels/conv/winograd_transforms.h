// The changes of basis around Winograd's products. Each takes or gives 36 matrices, one for each point of a 6x6 tile.
#pragma once

#include <cstdint>

#include "kernels/conv/conv_float.h"

namespace sluice::internal {

inline constexpr int kTileSide = 6, kTilePoints = kTileSide * kTileSide;

// Numbers the tiles that cover a convolution's output: by image, then row, then column.
struct Tiling {
  explicit Tiling(const ConvShape& s)
      : step(kTileSide + 1 - s.x.taps),
        down(CeilDiv(s.y.output, step)),
        across(CeilDiv(s.x.output, step)),
        count(s.batch * down * across) {}

  int64_t step;  // Outputs along each side of a tile.
  int64_t down, across, count;
};

// The 36 matrices, each with a row for each tile and a column for each channel. Rows are whole vectors.
struct PointMatrices {
  float* data;
  int64_t point_stride, row_stride;

  float* at(int point) const { return data + point * point_stride; }
};

struct WinogradTransforms {
  void (*input)(const ConvShape& s, const float* input, Range tiles, const PointMatrices& to);
  // Column 0 of `from` is channel `channels.begin`.
  void (*output)(const ConvShape& s, const PointMatrices& from, Range tiles, Range channels, const ImageView& output,
                 const Epilogue& epilogue);
  // The adjoint of `output`.
  void (*output_grad)(const ConvShape& s, const float* output_grad, Range tiles, const PointMatrices& to);

  // From `taps` squared arrays to 36, element by element, for elements `part`. The arrays are `size` apart.
  void (*filter)(int64_t taps, const float* from, int64_t size, Range part, float* to);
  // The adjoint of `filter`.
  void (*filter_grad)(int64_t taps, const float* from, int64_t size, Range part, float* to);
};

const WinogradTransforms& BestWinogradTransforms();

}  // namespace sluice::internal
