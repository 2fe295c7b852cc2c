// What the stand-ins for cuDNN share.
#pragma once

#include <cudnn.h>

#include "tests/simulated_gpu/machine.h"

struct cudnnContext {
  int card;
  cudaStream_t stream = nullptr;
};

// A filter's sizes are output channels, input channels of a group, rows and columns, and its layouts are an image's.
struct cudnnTensorStruct {
  int64_t size() const { return n * c * h * w; }
  int64_t At(int64_t image, int64_t channel, int64_t y, int64_t x) const {
    return format == CUDNN_TENSOR_NCHW ? ((image * c + channel) * h + y) * w + x
                                       : ((image * h + y) * w + x) * c + channel;
  }
  bool operator==(const cudnnTensorStruct&) const = default;

  cudnnTensorFormat_t format = CUDNN_TENSOR_NCHW;
  int64_t n = 0, c = 0, h = 0, w = 0;
};
struct cudnnFilterStruct : cudnnTensorStruct {};

namespace sluice::simulated {

using Images = cudnnTensorStruct;

// Checks that `data` is a tensor of the handle's card.
inline float* Floats(cudnnHandle_t handle, const Images& shape, const void* data) {
  RequireOnCard(handle->card, data, shape.size() * sizeof(float), 16);
  return static_cast<float*>(const_cast<void*>(data));
}

inline void RequireNoBlend(const void* alpha, const void* beta) {
  Require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0, "alpha is 1 and beta is 0");
}

template <typename T>
cudnnStatus_t Create(T** object) {
  *object = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <typename T>
cudnnStatus_t Destroy(T* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t Launch(cudnnHandle_t handle, std::function<void()> kernel) {
  return Launch(handle->stream, std::move(kernel)) == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

}  // namespace sluice::simulated
