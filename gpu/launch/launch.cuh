// The module's kernel templates. Each strides over a bounded grid, so any size fits.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "gpu/launch/grid.cuh"

// Lets a kernel index its argument where it lies, in place of a copy for each thread.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define SLUICE_IN_PLACE
#else
#define SLUICE_IN_PLACE __grid_constant__
#endif

namespace sluice::internal::gpu {

inline constexpr int kUsualThreads = 256;
inline constexpr int64_t kMostBlocks = 1 << 16;

inline unsigned GridFor(int64_t count, int64_t each) {
  return static_cast<unsigned>(std::min((count + each - 1) / each, kMostBlocks));
}

template <typename F>
__global__ void __launch_bounds__(kUsualThreads) ForEachKernel(int64_t count, const SLUICE_IN_PLACE F f) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) f(i);
}

template <typename F>
cudaError_t LaunchForEach(cudaStream_t stream, int64_t count, const F& f) {
  ForEachKernel<<<GridFor(count, kUsualThreads), kUsualThreads, 0, stream>>>(count, f);
  return cudaGetLastError();
}

// A value that each thread of a block has its own of.
template <typename T, int kThreads>
struct PerThread {
  __device__ T& operator[](int) { return value; }

  T value;
};

// The threads of a block, which go through a kernel in phases. Each call is one, and ends with a barrier.
template <int kThreads>
struct Block {
  template <typename F>
  __device__ void Threads(F f) const {
    f(static_cast<int>(threadIdx.x));
    __syncthreads();
  }

  // Combines each thread's `term(thread)`. All get the result.
  template <typename Combine, typename Term>
  __device__ auto Reduce(Term term) const {
    using T = decltype(term(0));
    __shared__ typename cub::BlockReduce<T, kThreads>::TempStorage room;
    __shared__ T result;
    const T total = cub::BlockReduce<T, kThreads>(room).Reduce(term(static_cast<int>(threadIdx.x)), Combine());
    if (threadIdx.x == 0) result = total;
    __syncthreads();
    const T all = result;
    __syncthreads();
    return all;
  }

  // Calls `use(thread, so_far)` with `first` and the terms of the threads before it combined. Returns that for them
  // all.
  template <typename Combine, typename T, typename Term, typename Use>
  __device__ T Scan(T first, Term term, Use use) const {
    __shared__ typename cub::BlockScan<T, kThreads>::TempStorage room;
    const int thread = static_cast<int>(threadIdx.x);
    T before, all;
    cub::BlockScan<T, kThreads>(room).ExclusiveScan(term(thread), before, first, Combine(), all);
    use(thread, before);
    __syncthreads();
    return Combine()(first, all);
  }

  int64_t index;
};

template <typename F>
__global__ void __launch_bounds__(F::kThreads) BlocksKernel(int64_t count, const SLUICE_IN_PLACE F f) {
  __shared__ typename F::Shared shared;
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) f(Block<F::kThreads>{index}, shared);
}

template <typename F>
cudaError_t LaunchBlocks(cudaStream_t stream, int64_t count, const F& f) {
  BlocksKernel<<<GridFor(count, 1), F::kThreads, 0, stream>>>(count, f);
  return cudaGetLastError();
}

// A warp takes a row.
template <typename F>
__global__ void __launch_bounds__(kUsualThreads) WarpsKernel(int64_t count, const SLUICE_IN_PLACE F f) {
  constexpr int kWarps = kUsualThreads / 32;
  using Reducer = cub::WarpReduce<typename F::Value>;
  __shared__ typename Reducer::TempStorage room[kWarps];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (int64_t row = int64_t{blockIdx.x} * kWarps + warp; row < count; row += int64_t{gridDim.x} * kWarps) {
    const auto total = Reducer(room[warp]).Reduce(f.Term(row, lane, 32), typename F::Combine());
    if (lane == 0) f.store(row, total);
    __syncwarp();
  }
}

template <typename F>
cudaError_t LaunchWarps(cudaStream_t stream, int64_t count, const F& f) {
  WarpsKernel<<<GridFor(count, kUsualThreads / 32), kUsualThreads, 0, stream>>>(count, f);
  return cudaGetLastError();
}

template <typename F>
__global__ void __launch_bounds__(F::kMostThreads) GridKernel(const SLUICE_IN_PLACE F f) {
  f(Grid());
}

template <typename F>
cudaError_t LaunchGrid(cudaStream_t stream, unsigned blocks, unsigned threads, const F& f) {
  GridKernel<<<blocks, threads, 0, stream>>>(f);
  return cudaGetLastError();
}

}  // namespace sluice::internal::gpu
