// Convolution of each channel with a filter of its own, vectorised across the channels.
#pragma once

#include "kernels/conv/conv_float.h"

namespace sluice::internal {

Tensor PrepareDepthwiseFilter(const ConvShape& s, const FilterView& filter, const Workspace& work);
void ConvolveDepthwise(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                       const Epilogue& epilogue, ThreadPool& pool);
void DepthwiseBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                             const Workspace& work);

}  // namespace sluice::internal
