// The changes of basis around Winograd's products, which take one matrix for each point of a transformed tile.
#pragma once

#include <cstdint>

#include "kernels/conv/conv.h"

namespace sluice::internal {

inline constexpr int kTileSide = 2;  // In outputs.

// Numbers the tiles that cover a convolution's output: by image, then row, then column.
struct Tiling {
  explicit Tiling(const ConvShape& s)
      : points(s.x.taps == 3 ? 4 * 4 : 7 * 7),
        down(CeilDiv(s.y.output, kTileSide)),
        across(CeilDiv(s.x.output, kTileSide)),
        count(s.batch * down * across) {}

  int points;
  int64_t down, across, count;
};

// Each matrix has a row for each tile and a column for each channel. Rows are whole vectors.
struct PointMatrices {
  float* data;
  int64_t point_stride, row_stride;

  float* at(int point) const { return data + point * point_stride; }
};

// What a convolution reads and writes.
struct ConvOperands {
  const ConvShape& shape;
  const float* input;
  const Filter& filter;
  const ImageView& output;
  const Epilogue& epilogue;
};

struct WinogradTransforms {
  void (*input)(const ConvOperands& conv, Range tiles, const PointMatrices& to);
  // Column 0 of `from` is channel `channels.begin`.
  void (*output)(const ConvOperands& conv, const PointMatrices& from, Range tiles, Range channels);
  // From an array for each tap to one for each point, for the elements in `part`. The arrays are `size` apart.
  void (*filter)(int64_t taps, const float* from, int64_t size, Range part, float* to);
};

const WinogradTransforms& BestWinogradTransforms();

}  // namespace sluice::internal
