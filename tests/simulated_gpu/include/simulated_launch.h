// The simulated GPU's version of gpu/launch.cuh.
#pragma once

#include <vector>

#include "tests/simulated_gpu/machine.h"

namespace sluice::internal::gpu {

// Backwards, so that a kernel which leans on the order of its threads goes wrong.
template <typename F>
cudaError_t LaunchForEach(cudaStream_t stream, int64_t count, F f) {
  static_assert(std::is_trivially_copyable_v<F> && sizeof f <= 4096, "a kernel's arguments are copied as bytes");
  return simulated::Launch(stream, [=] {
    for (int64_t i = count - 1; i >= 0; --i) f(i);
  });
}

template <typename Combine, typename T, typename Load, typename Store>
cudaError_t LaunchReduceRows(cudaStream_t stream, int threads, int64_t rows, int64_t length, T identity, Load load,
                             Store store) {
  return LaunchForEach(stream, rows, [=](int64_t row) {
    T partial[256];
    std::fill_n(partial, threads, identity);
    for (int64_t i = 0; i < length; ++i)
      partial[i & (threads - 1)] = Combine()(partial[i & (threads - 1)], load(row, i));
    for (int half = threads / 2; half > 0; half /= 2) {
      for (int thread = 0; thread < half; ++thread)
        partial[thread] = Combine()(partial[thread], partial[thread + half]);
    }
    store(row, partial[0]);
  });
}

}  // namespace sluice::internal::gpu
