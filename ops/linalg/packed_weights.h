#pragma once

#include <cstdint>

#include "kernels/gemm/matrix_view.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// With the weights' shape, all that their packed form depends on: a tag for the kind of kernel, and its variant.
struct PackedForm {
  enum Kind : uint8_t { kMatrix, kFilter };

  uint64_t key() const { return variant << 1 | kind; }

  Kind kind;
  uint64_t variant;
};

// What `pack` makes of input `i`, or null if that input changes too often to repay it. All the nodes that read one
// constant, or one value of a variable, share a copy, in any plan or session: an unrolled recurrent net would otherwise
// push its own weights out of the cache.
const float* PackedWeights(KernelContext& k, int i, PackedForm form, FunctionRef<Tensor()> pack);
// The same with PackMatrix, for `matrix`, which is all of input `i` or its transpose.
const float* PackedMatrix(KernelContext& k, int i, const MatrixView& matrix);

}  // namespace sluice::internal
