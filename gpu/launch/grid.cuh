// The threads of a launch, as teams that each take one row at a time. NVRTC reads this file too, so it includes no
// library.
#pragma once

namespace sluice::internal::gpu {

// One thread, a warp, or a whole block.
struct Team {
  template <typename F>
  __device__ void ForEachLane(F f) const {
    f(threadIdx.x & (lanes - 1));
  }

  // Combines each lane's `term(lane)`, in an order that depends only on the number of lanes. All get the result.
  template <typename Combine, typename Term>
  __device__ float Reduce(Combine combine, Term term) const {
    __shared__ float of_warps[32];
    float value = term(threadIdx.x & (lanes - 1));
    if (lanes == 1) return value;
    for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(~0U, value, distance));
    if (lanes == 32) return value;
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < lanes / 32; ++warp) value = combine(value, of_warps[warp]);
    __syncthreads();
    return value;
  }

  unsigned lanes;
};

struct Grid {
  // Calls `f(row, team)` for each of `rows`.
  template <typename F>
  __device__ void ForEachRow(unsigned rows, unsigned lanes, F f) const {
    const unsigned teams = blockDim.x / lanes;
    for (unsigned row = blockIdx.x * teams + threadIdx.x / lanes; row < rows; row += gridDim.x * teams)
      f(row, Team{lanes});
  }

  // In a launch of one block, lets what follows read what has been written.
  __device__ void Synchronize() const { __syncthreads(); }
};

}  // namespace sluice::internal::gpu
