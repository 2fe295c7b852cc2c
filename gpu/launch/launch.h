// The only ways that the module's own code runs on a GPU. The simulated GPU has its own version of launch.cuh.
#pragma once

#include <algorithm>

#include "gpu/launch/qualifiers.h"
#include "gpu/runtime/run.h"

#ifdef __CUDACC__
#include "gpu/launch/launch.cuh"
#else
#include <simulated_launch.h>
#endif

// Begins a lambda that runs on the GPU. nvcc allows these in function templates, but not inside other generic lambdas.
#define SLUICE_KERNEL [=] SLUICE_DEVICE

namespace sluice::internal::gpu {

template <typename F>
void Enqueue(Gpu& gpu, cudaError_t (*launch)(cudaStream_t, int64_t, const F&), int64_t count, const F& f) {
  if (count == 0) return;
  gpu.stream().Launch(Signature(launch, count, f),
                      [=](cudaStream_t stream) { Check(launch(stream, count, f), "launch a kernel"); });
}

// Calls `f(i)` for each i below `count`, in any order and at once.
template <typename F>
void ForEach(Gpu& gpu, int64_t count, const F& f) {
  Enqueue(gpu, LaunchForEach<F>, count, f);
}

// Calls `f(block, shared)` for each of `count` blocks of F::kThreads, which have an F::Shared each.
template <typename F>
void ForEachBlock(Gpu& gpu, int64_t count, const F& f) {
  Enqueue(gpu, LaunchBlocks<F>, count, f);
}

template <typename Step, typename T, typename Load, typename Store>
struct RowReduction {
  static constexpr int kThreads = 256;
  struct Shared {};
  using Combine = Step;
  using Value = T;

  SLUICE_DEVICE T Term(int64_t row, int lane, int lanes) const {
    T value = identity;
    for (int64_t i = lane; i < length; i += lanes) value = Combine()(value, load(row, i));
    return value;
  }

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    const T total = block.template Reduce<Combine>([&](int thread) { return Term(block.index, thread, kThreads); });
    block.Threads([&](int thread) {
      if (thread == 0) store(block.index, total);
    });
  }

  int64_t length;
  T identity;
  Load load;
  Store store;
};

// For each row, combines `identity` and `load(row, i)` for each i below `length`, and calls `store(row, result)`.
// The order of combining depends on the length alone.
template <typename Combine, typename T, typename Load, typename Store>
void ReduceRows(Gpu& gpu, int64_t rows, int64_t length, T identity, Load load, Store store) {
  using Reduction = RowReduction<Combine, T, Load, Store>;
  Enqueue(gpu, length <= 512 ? LaunchWarps<Reduction> : LaunchBlocks<Reduction>, rows,
          Reduction{length, identity, load, store});
}

// Sorts `count` keys, which are below 2^bits, and moves a value with each. Equal keys keep their order.
void SortPairs(KernelContext& k, const int64_t* keys, const int64_t* values, int64_t count, int bits,
               int64_t* sorted_keys, int64_t* sorted_values);

// The addresses of a tensor's elements, which only kernels may follow.
template <typename T>
const T* In(const Tensor& tensor) {
  return static_cast<const T*>(tensor.data());
}
template <typename T>
T* Out(Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data());
}

// Reads int32 or int64 indices, so that kernels need only one form.
class IndexReader {
 public:
  explicit IndexReader(const Tensor& indices) : data_(indices.data()), is_wide_(indices.dtype() == DType::kInt64) {}

  SLUICE_HOST_DEVICE int64_t operator[](int64_t i) const {
    return is_wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

 private:
  const void* data_;
  bool is_wide_;
};

}  // namespace sluice::internal::gpu
