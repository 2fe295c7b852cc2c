// Convolution as one matrix product, whose left operand is the patches of the images, read where they lie.
#pragma once

#include "kernels/conv/conv_float.h"

namespace sluice::internal {

Tensor PrepareDirectFilter(const ConvShape& s, const FilterView& filter, const Workspace& work);
void ConvolveDirect(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                    const Epilogue& epilogue, ThreadPool& pool);
void DirectBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                          const Workspace& work);

}  // namespace sluice::internal
