#pragma once

#include "gpu/kernels/epilogue.h"
#include "kernels/conv/window.h"

namespace sluice::internal::gpu {

// Makes `output` from inputs 0 and 1, which are float32 and not empty. Any addend has its shape.
void ConvolveDepthwise(KernelContext& k, const ConvShape& shape, bool channels_first, const EpilogueLeft& epilogue,
                       Tensor& output);

}  // namespace sluice::internal::gpu
