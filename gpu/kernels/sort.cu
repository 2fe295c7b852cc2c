// CUB's sort is slow to compile, so no other file includes it.
#include <cub/device/device_radix_sort.cuh>

#include "gpu/launch/launch.h"

namespace sluice::internal::gpu {

void SortPairs(KernelContext& k, const int64_t* keys, const int64_t* values, int64_t count, int bits,
               int64_t* sorted_keys, int64_t* sorted_values) {
  // Unsigned, so that the sign bit needs no pass of its own.
  const auto* from = reinterpret_cast<const uint64_t*>(keys);
  auto* to = reinterpret_cast<uint64_t*>(sorted_keys);
  Stream& stream = GpuOf(k).stream();
  stream.MakeCurrent();
  size_t bytes = 0;
  Check(cub::DeviceRadixSort::SortPairs(nullptr, bytes, from, to, values, sorted_values, count, 0, bits),
        "size a sort");
  Tensor scratch = k.Allocate(DType::kUInt8, {static_cast<int64_t>(std::max<size_t>(bytes, 1))});
  void* room = scratch.mutable_data();
  stream.Launch(
      Signature(&SortPairs, room, from, to, values, sorted_values, count, bits), [=](cudaStream_t queue) mutable {
        Check(cub::DeviceRadixSort::SortPairs(room, bytes, from, to, values, sorted_values, count, 0, bits, queue),
              "sort");
      });
}

}  // namespace sluice::internal::gpu
