// Convolution as one matrix product, whose left operand is the patches of the images, read where they lie.
#pragma once

#include "kernels/conv/conv.h"

namespace sluice::internal {

template <typename T>
Tensor PrepareDirectFilter(const ConvShape& s, const FilterViewOf<T>& filter, const Workspace& work);
template <typename T>
void ConvolveDirect(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                    const EpilogueOf<T>& epilogue, ThreadPool& pool);
template <typename T>
void DirectBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                          const Workspace& work);

}  // namespace sluice::internal
