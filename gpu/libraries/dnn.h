// What the kernels that call cuDNN share. They compute in float32.
#pragma once

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/runtime/run.h"
#include "kernels/conv/window.h"

namespace sluice::internal::gpu {

using Float = TypeList<float>;

// A result is `kOne` times what was computed plus `kZero` times what was there.
inline constexpr float kOne = 1, kZero = 0;

using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

inline cudnnTensorFormat_t FormatOf(bool channels_first) {
  return channels_first ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC;
}

// Describes images of rank 4. Leaves the op to the CPU if they have more elements than cuDNN can count.
TensorDescriptor DescribeImages(const Shape& shape, bool channels_first);

// `x`, or a copy if it is a view that starts where cuDNN's kernels might not be able to load.
Tensor Aligned(KernelContext& k, const Tensor& x);

// Whether cuDNN declined the call, without having done anything.
bool IsRefusal(cudnnStatus_t status);
// Like Check, but leaves a refused op to the CPU.
void CheckOrLeave(cudnnStatus_t status, const char* what);

}  // namespace sluice::internal::gpu
