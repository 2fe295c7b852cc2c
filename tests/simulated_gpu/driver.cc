// The simulated GPU can't run what NVRTC makes, so its driver has none of the functions for that.
#include <cuda_runtime_api.h>

cudaError_t cudaGetDriverEntryPointByVersion(const char*, void**, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  return cudaErrorSymbolNotFound;
}
