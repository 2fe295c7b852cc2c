#include "gpu/kernels/operands.h"

#include <algorithm>

#include "ops/common/operands.h"

namespace sluice::internal::gpu {

Tensor Expanded(KernelContext& k, const Tensor& x, const Dims& sizes) {
  const Shape shape(sizes);
  if (x.size() == shape.size()) return x.Reshaped(shape);
  Tensor expanded = k.Allocate(x.dtype(), shape);
  StridedCopy::Gathering(sizes, BroadcastLayout(x.shape(), sizes)).Run(x, expanded, k.pool());
  return expanded;
}

Tensor Transposed(KernelContext& k, const Tensor& x, const Dims& permutation) {
  Dims sizes = permutation;
  for (int64_t& axis : sizes) axis = x.dim(static_cast<int>(axis));
  const StridedCopy copy = StridedCopy::Transposing(x.shape(), permutation);
  if (copy.reads_one_run()) return x.Reshaped(sizes);
  Tensor transposed = k.Allocate(x.dtype(), sizes);
  copy.Run(x, transposed, k.pool());
  return transposed;
}

bool ZeroIfEmpty(KernelContext& k, std::initializer_list<int> operands) {
  const auto is_empty = [&](int i) { return k.input(i).size() == 0; };
  if (k.output_shape(0).size() > 0 && std::ranges::none_of(operands, is_empty)) return false;
  FillZeros(k.output(0));
  return true;
}

Tensor Aligned(KernelContext& k, const Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.data()) % 16 == 0 ? x : CopyOf(k, x);
}

Workspace::Workspace(KernelContext& k, size_t bytes) {
  if (bytes > 0) memory_ = k.Allocate(DType::kUInt8, {static_cast<int64_t>(bytes)});
}

}  // namespace sluice::internal::gpu
