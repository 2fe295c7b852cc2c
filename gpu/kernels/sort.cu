// CUB is slow to compile, so no other file includes it.
#include <cub/device/device_radix_sort.cuh>

#include "gpu/launch/launch.h"

namespace sluice::internal::gpu {

void SortPairs(KernelContext& k, const int64_t* keys, const int64_t* values, int64_t count, int bits,
               int64_t* sorted_keys, int64_t* sorted_values) {
  // Unsigned, so that the sign bit needs no pass of its own.
  const auto* from = reinterpret_cast<const uint64_t*>(keys);
  auto* to = reinterpret_cast<uint64_t*>(sorted_keys);
  const cudaStream_t stream = GpuOf(k).stream();
  size_t bytes = 0;
  Check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, from, to, values, sorted_values, count, 0, bits, stream),
        "size a sort");
  Tensor scratch = k.Allocate(DType::kUInt8, {static_cast<int64_t>(std::max<size_t>(bytes, 1))});
  Check(cub::DeviceRadixSort::SortPairs(scratch.mutable_data(), bytes, from, to, values, sorted_values, count, 0, bits,
                                        stream),
        "sort");
}

}  // namespace sluice::internal::gpu
