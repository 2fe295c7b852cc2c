// The module's two kernel templates. Both stride over a bounded grid with 64-bit indices, so any size fits.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

namespace sluice::internal::gpu {

inline constexpr int kMostThreads = 256;
inline constexpr int64_t kMostBlocks = 1 << 16;

template <typename F>
__global__ void __launch_bounds__(kMostThreads) ForEachKernel(int64_t count, F f) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) f(i);
}

template <typename F>
cudaError_t LaunchForEach(cudaStream_t stream, int64_t count, F f) {
  const auto blocks = static_cast<unsigned>(std::min((count + kMostThreads - 1) / kMostThreads, kMostBlocks));
  ForEachKernel<<<blocks, kMostThreads, 0, stream>>>(count, f);
  return cudaGetLastError();
}

// A block takes a row. Its number of threads is a power of two.
template <typename Combine, typename T, typename Load, typename Store>
__global__ void __launch_bounds__(kMostThreads)
    ReduceRowsKernel(int64_t rows, int64_t length, T identity, Load load, Store store) {
  __shared__ T partial[kMostThreads];
  const unsigned thread = threadIdx.x;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T value = identity;
    for (int64_t i = thread; i < length; i += blockDim.x) value = Combine()(value, load(row, i));
    partial[thread] = value;
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
      if (thread < half) partial[thread] = Combine()(partial[thread], partial[thread + half]);
      __syncthreads();
    }
    if (thread == 0) store(row, partial[0]);
  }
}

template <typename Combine, typename T, typename Load, typename Store>
cudaError_t LaunchReduceRows(cudaStream_t stream, int threads, int64_t rows, int64_t length, T identity, Load load,
                             Store store) {
  const auto blocks = static_cast<unsigned>(std::min(rows, kMostBlocks));
  ReduceRowsKernel<Combine><<<blocks, threads, 0, stream>>>(rows, length, identity, load, store);
  return cudaGetLastError();
}

}  // namespace sluice::internal::gpu
