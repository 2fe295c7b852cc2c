#include "gpu/libraries/dnn.h"

#include "ops/common/operands.h"

namespace sluice::internal::gpu {

TensorDescriptor DescribeImages(const Shape& shape, bool channels_first) {
  Narrow(shape.size());
  cudnnTensorDescriptor_t raw = nullptr;
  Check(cudnnCreateTensorDescriptor(&raw), "describe a tensor");
  TensorDescriptor descriptor(raw);
  // The sizes go in one order, whatever the layout.
  const auto size = [&](int if_first, int if_last) {
    return static_cast<int>(shape.dim(channels_first ? if_first : if_last));
  };
  CheckOrLeave(cudnnSetTensor4dDescriptor(raw, FormatOf(channels_first), CUDNN_DATA_FLOAT, size(0, 0), size(1, 3),
                                          size(2, 1), size(3, 2)),
               "describe a tensor");
  return descriptor;
}

Tensor Aligned(KernelContext& k, const Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.data()) % 16 == 0 ? x : CopyOf(k, x);
}

// cuDNN 9 numbers its statuses by the thousand for each category.
bool IsRefusal(cudnnStatus_t status) { return status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000; }

void CheckOrLeave(cudnnStatus_t status, const char* what) {
  if (IsRefusal(status)) throw LeftToCpu();
  Check(status, what);
}

}  // namespace sluice::internal::gpu
