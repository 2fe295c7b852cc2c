// Float32 convolution of NHWC images, and its two gradients. No tensor here is empty.
#pragma once

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/grid.h"
#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// The threads and memory that a convolution may use.
struct Workspace {
  ThreadPool& pool;
  FunctionRef<Tensor(int64_t floats)> allocate;
};

// A filter by its strides, so that the gradient can flip, thin out and transpose one without a copy.
struct FilterView {
  const float* data = nullptr;
  int64_t y = 0, x = 0, in = 0, out = 0, group = 0;

  static FilterView Of(const ConvShape& s, const float* data) {
    const int64_t tap = s.group_in() * s.out_channels;
    return {data, s.x.taps * tap, tap, s.out_channels, 1, s.group_out()};
  }
};

// Where output pixels go. Channels are contiguous.
struct ImageView {
  float* data = nullptr;
  int64_t image = 0, y = 0, x = 0;

  static ImageView Of(const ConvShape& s, float* data) {
    return {data, s.y.output * s.x.output * s.out_channels, s.x.output * s.out_channels, s.out_channels};
  }
};

enum class ConvAlgorithm : uint8_t { kDirect, kWinograd, kDepthwise, kNarrow };

// Whether the cost of preparing a filter falls on one convolution.
enum class FilterUse : uint8_t { kOnce, kManyTimes };

ConvAlgorithm ChooseAlgorithm(const ConvShape& s, FilterUse use);

// A filter in the form that an algorithm reads. It serves any images for which that algorithm is chosen.
Tensor PrepareFilter(ConvAlgorithm algorithm, const ConvShape& s, const FilterView& filter, const Workspace& work);

struct Filter {
  FilterView plain;
  const float* prepared;  // By PrepareFilter.
};

void Convolve(ConvAlgorithm algorithm, const ConvShape& s, const float* input, const Filter& filter,
              const ImageView& output, const Epilogue& epilogue, const Workspace& work);

void ConvolveBackpropInput(const ConvShape& s, const float* filter, const float* output_grad, float* input_grad,
                           const Workspace& work);
void ConvolveBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                            const Workspace& work);

// Runs `task` on the rows of each block of `grid`. Each writes `size` floats, and `total` receives their sum.
void SumOverParts(const Grid& grid, int64_t size, float* total, const Workspace& work,
                  FunctionRef<void(Range rows, float* sums)> task);

}  // namespace sluice::internal
