// Small things that many GPU kernels do with their inputs.
#pragma once

#include "sluice/kernel.h"

namespace sluice::internal::gpu {

// `x` repeated to fill `sizes`. It is `x` itself if that does already.
Tensor Expanded(KernelContext& k, const Tensor& x, const Dims& sizes);

// Axis i of the result is axis permutation[i] of `x`.
Tensor Transposed(KernelContext& k, const Tensor& x, const Dims& permutation);

// Makes output 0 all zeros and returns true, if it or any of `operands` is empty. NVIDIA's libraries refuse those.
bool ZeroIfEmpty(KernelContext& k, std::initializer_list<int> operands);

// A size for a library that counts in 32 bits. Leaves the op to the CPU if it doesn't fit.
int Narrow(int64_t size);

}  // namespace sluice::internal::gpu
