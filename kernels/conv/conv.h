// Convolution of NHWC images, and its two gradients. T is float or double, and no tensor here is empty.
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
  FunctionRef<Tensor(int64_t count)> allocate;  // Of T.
};

// A filter by its strides, so that the gradient can flip, thin out and transpose one without a copy.
template <typename T>
struct FilterViewOf {
  const T* data = nullptr;
  int64_t y = 0, x = 0, in = 0, out = 0, group = 0;

  static FilterViewOf Of(const ConvShape& s, const T* data) {
    const int64_t tap = s.group_in() * s.out_channels;
    return {data, s.x.taps * tap, tap, s.out_channels, 1, s.group_out()};
  }
};
using FilterView = FilterViewOf<float>;

// Where output pixels go. Channels are contiguous.
template <typename T>
struct ImageViewOf {
  T* data = nullptr;
  int64_t image = 0, y = 0, x = 0;

  static ImageViewOf Of(const ConvShape& s, T* data) {
    return {data, s.y.output * s.x.output * s.out_channels, s.x.output * s.out_channels, s.out_channels};
  }
};
using ImageView = ImageViewOf<float>;

enum class ConvAlgorithm : uint8_t { kDirect, kWinograd, kDepthwise, kNarrow };

// Whether the cost of preparing a filter falls on one convolution.
enum class FilterUse : uint8_t { kOnce, kManyTimes };

template <typename T = float>
ConvAlgorithm ChooseAlgorithm(const ConvShape& s, FilterUse use);

// A filter in the form that an algorithm reads. It serves any images for which that algorithm is chosen.
template <typename T>
Tensor PrepareFilter(ConvAlgorithm algorithm, const ConvShape& s, const FilterViewOf<T>& filter, const Workspace& work);

template <typename T>
struct FilterOf {
  FilterViewOf<T> plain;
  const T* prepared;  // By PrepareFilter.
};
using Filter = FilterOf<float>;

template <typename T>
void Convolve(ConvAlgorithm algorithm, const ConvShape& s, const T* input, const FilterOf<T>& filter,
              const ImageViewOf<T>& output, const EpilogueOf<T>& epilogue, const Workspace& work);

template <typename T>
void ConvolveBackpropInput(const ConvShape& s, const T* filter, const T* output_grad, T* input_grad,
                           const Workspace& work);
template <typename T>
void ConvolveBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                            const Workspace& work);

// Runs `task` on the rows of each block of `grid`. Each writes `size` elements, and `total` receives their sum.
template <typename T>
void SumOverParts(const Grid& grid, int64_t size, T* total, const Workspace& work,
                  std::type_identity_t<FunctionRef<void(Range rows, T* sums)>> task);

}  // namespace sluice::internal
