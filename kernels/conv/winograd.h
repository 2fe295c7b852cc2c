// Winograd's minimal filtering, F(2x2, 3x3), for 3x3 and 5x5 filters of stride 1. A tile of 2x2 outputs takes 16 or 49
// multiplications for each pair of channels, where the direct method takes 36 or 100.
//
// Larger tiles would save more, but these alone keep what users count on: an output is computed from its own window and
// nothing else, and sums of small integers are exact, since the transforms only add, subtract and halve. An output
// that comes out infinite or NaN is computed again directly, because inf - inf would turn the one into the other.
#pragma once

#include "kernels/conv/conv.h"

namespace sluice::internal {

// Whether it applies, and should be faster than the direct method.
bool WinogradPays(const ConvShape& s, FilterUse use);

Tensor PrepareWinogradFilter(const ConvShape& s, const FilterView& filter, const Workspace& work);
void ConvolveWinograd(const ConvShape& s, const float* input, const Filter& filter, const ImageView& output,
                      const Epilogue& epilogue, ThreadPool& pool);

}  // namespace sluice::internal
