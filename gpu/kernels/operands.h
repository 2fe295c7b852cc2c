// Small things that many GPU kernels do with their inputs.
#pragma once

#include <utility>

#include "graph/schema/run_context.h"
#include "ops/math/reduce.h"

namespace sluice::internal::gpu {

// `x` repeated to fill `sizes`. It is `x` itself if that does already.
Tensor Expanded(KernelContext& k, const Tensor& x, const Dims& sizes);

// Axis i of the result is axis permutation[i] of `x`.
Tensor Transposed(KernelContext& k, const Tensor& x, const Dims& permutation);

// Makes output 0 all zeros and returns true, if it or any of `operands` is empty. NVIDIA's libraries refuse those.
bool ZeroIfEmpty(KernelContext& k, std::initializer_list<int> operands);

// `x`, or a copy if it is a view that doesn't start at a multiple of 16 bytes.
Tensor Aligned(KernelContext& k, const Tensor& x);

// The reduction of float32 `x` along the axes marked in `reduced`, in a tensor of `shape`.
Tensor ReduceFloats(KernelContext& k, const Tensor& x, const Dims& reduced, Reduction reduction, bool is_mean,
                    const Shape& shape);

// Scratch memory for a library, which may be none.
class Workspace {
 public:
  Workspace(KernelContext& k, size_t bytes);

  void* address() { return memory_ ? memory_.mutable_data() : nullptr; }

 private:
  Tensor memory_;
};

// Has kernels take their memory from `allocator` for as long as it lives.
class AllocatingFrom {
 public:
  AllocatingFrom(const KernelContext& k, Allocator& allocator)
      : run_(k.run()), before_(std::exchange(run_.allocator, &allocator)) {}
  AllocatingFrom(const AllocatingFrom&) = delete;
  AllocatingFrom& operator=(const AllocatingFrom&) = delete;
  ~AllocatingFrom() { run_.allocator = before_; }

 private:
  RunContext& run_;
  Allocator* before_;
};

}  // namespace sluice::internal::gpu
