// Turns the statuses of NVIDIA's libraries into Errors.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>

#include "gpu/runtime/lifetime.h"

namespace sluice::internal::gpu {

// `what` completes "failed to ...".
void Check(cudaError_t status, const char* what);
void Check(cublasStatus_t status, const char* what);
void Check(cudnnStatus_t status, const char* what);

// Owns one of their objects, such as a cudaStream_t.
template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const {
    if (CudaIsUsable()) kDestroy(object);
  }
};
template <typename Pointer, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
Event NewEvent();

}  // namespace sluice::internal::gpu
