#include "gpu/runtime/check.h"

#include "sluice/error.h"

namespace sluice::internal::gpu {
namespace {

[[noreturn]] void Fail(bool out_of_memory, const char* library, const char* what, const char* why) {
  cudaGetLastError();  // Or the next launch would report it again.
  throw Error(out_of_memory ? Code::kResourceExhausted : Code::kInternal,
              StrCat(library, " failed to ", what, ": ", why));
}

}  // namespace

void Check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) Fail(status == cudaErrorMemoryAllocation, "CUDA", what, cudaGetErrorString(status));
}

void Check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED, "cuBLAS", what, cublasLtGetStatusString(status));
}

void Check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  Fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, "cuDNN", what, cudnnGetErrorString(status));
}

Event NewEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Event(event);
}

}  // namespace sluice::internal::gpu
