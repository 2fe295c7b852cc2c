// Convolution with too few output channels to fill a vector, as in the last layer of a network that makes images.
// One product gives every tap's share of each input pixel, and each output then adds up its shares.
#pragma once

#include "kernels/conv/conv_float.h"

namespace sluice::internal {

bool IsNarrow(const ConvShape& s);

Tensor PrepareNarrowFilter(const ConvShape& s, const FilterView& filter, const Workspace& work);
void ConvolveNarrow(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                    const Epilogue& epilogue, ThreadPool& pool);

}  // namespace sluice::internal
