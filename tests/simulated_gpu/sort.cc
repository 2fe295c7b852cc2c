// A stand-in for CUB's radix sort, which sees only the low bits of a key.
#include <numeric>

#include "gpu/launch/launch.h"

namespace sluice::internal::gpu {

void SortPairs(KernelContext& k, const int64_t* keys, const int64_t* values, int64_t count, int bits,
               int64_t* sorted_keys, int64_t* sorted_values) {
  const auto sort = [=] {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return static_cast<uint64_t>(keys[i]) << (64 - bits); });
    for (int64_t i = 0; i < count; ++i) sorted_keys[i] = keys[order[i]], sorted_values[i] = values[order[i]];
  };
  GpuOf(k).stream().Launch(Signature(&SortPairs, keys, values, count, bits, sorted_keys, sorted_values),
                           [=](cudaStream_t stream) { Check(simulated::Launch(stream, sort), "sort"); });
}

}  // namespace sluice::internal::gpu
