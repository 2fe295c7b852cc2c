// Winograd's convolution on tiles of 6x6 inputs, for 3x3 and 5x5 filters of stride 1. A tile takes 36 multiplications
// for each pair of channels, where its 4x4 or 2x2 outputs would take 144 or 100.
#pragma once

#include "kernels/conv/conv_float.h"

namespace sluice::internal {

// Whether it applies, and should be faster than the direct method.
bool WinogradPays(const ConvShape& s);

Tensor PrepareWinogradFilter(const ConvShape& s, const FilterView& filter, const Workspace& work);
void ConvolveWinograd(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                      const Epilogue& epilogue, ThreadPool& pool);
void WinogradBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                            const Workspace& work);

}  // namespace sluice::internal
