// Convolution with too few output channels to fill a vector, as in the last layer of a network that makes images.
// One product gives every tap's share of each input pixel, and each output then adds up its shares.
#pragma once

#include "kernels/conv/conv.h"

namespace sluice::internal {

bool IsNarrow(const ConvShape& s);

template <typename T>
Tensor PrepareNarrowFilter(const ConvShape& s, const FilterViewOf<T>& filter, const Workspace& work);
template <typename T>
void ConvolveNarrow(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                    const EpilogueOf<T>& epilogue, ThreadPool& pool);

}  // namespace sluice::internal
