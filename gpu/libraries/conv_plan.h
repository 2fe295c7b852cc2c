#pragma once

#include "gpu/libraries/dnn.h"

namespace sluice::internal::gpu {

// One of a convolution's three tensors, or its gradient.
enum class Role : uint8_t { kInput, kFilter, kOutput };

// A convolution as cuDNN takes it: padded alike on both sides, with the filter laid out as the images are.
struct DnnConvolution {
  bool channels_first;
  ConvShape shape;
  std::array<Tensor, 3> tensors;  // By role.
};

// Computes the tensor of `wanted` from the other two. Returns false if cuDNN has no way to.
bool Convolve(KernelContext& k, DnnConvolution& convolution, Role wanted);

}  // namespace sluice::internal::gpu
