// Loops over a float32 matrix with a row for each pixel and a column for each channel: biases and batch norm.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/gemm/epilogue.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

struct ChannelMatrix {
  const float* data;
  int64_t rows, channels;
};

// epilogue(x - center), where the addend is multiplied by `addend_scale`. Each has a value for each channel, or is
// null.
struct ChannelMap {
  const float* center = nullptr;
  Epilogue epilogue;
  const float* addend_scale = nullptr;
};

// `output` may be `x` or the addend.
void MapChannels(const ChannelMatrix& x, const ChannelMap& map, float* output, ThreadPool& pool);

struct ChannelSums {
  std::vector<double> sums;
  std::vector<double> products;  // Of each element and that of `y`, less its channel's center; or zeros with no `y`.
};

ChannelSums SumChannels(const ChannelMatrix& x, const float* y, const float* y_center, ThreadPool& pool);

// Each element of `out` is `bias`, plus `scale` times the sum of x * y over the channels within `radius` of its own.
// It is for a few rows, and `out` may be `y`.
void SumChannelWindows(const ChannelMatrix& x, const float* y, int64_t radius, float scale, float bias, float* out);

struct ChannelMoments {
  std::vector<double> means, variances;
};

// Reads memory once, and yet loses no digits to a mean that is large beside the spread.
ChannelMoments MomentsOfChannels(const ChannelMatrix& x, ThreadPool& pool);

}  // namespace sluice::internal
