// Convolution of each channel with a filter of its own, vectorised across the channels.
#pragma once

#include "kernels/conv/conv.h"

namespace sluice::internal {

template <typename T>
Tensor PrepareDepthwiseFilter(const ConvShape& s, const FilterViewOf<T>& filter, const Workspace& work);
template <typename T>
void ConvolveDepthwise(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                       const EpilogueOf<T>& epilogue, ThreadPool& pool);
template <typename T>
void DepthwiseBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                             const Workspace& work);

// Those of one instruction set.
template <typename T>
struct DepthwiseLoopsOf {
  void (*convolve)(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                   const EpilogueOf<T>& epilogue, Range rows, Range cols);
  void (*backprop_filter)(const ConvShape& s, const T* input, const T* output_grad, Range rows, T* sums);
};
using DepthwiseLoops = std::pair<DepthwiseLoopsOf<float>, DepthwiseLoopsOf<double>>;

}  // namespace sluice::internal
