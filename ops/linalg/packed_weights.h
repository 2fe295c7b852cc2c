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
// `pack` is given the input as T, which is float or double.
template <typename T = float>
const T* PackedWeights(PrepareContext& p, int i, PackedForm form,
                       std::type_identity_t<FunctionRef<Tensor(const T* weights)>> pack);
// The same with PackMatrix. `layout` covers all of input `i`, perhaps transposed, and its data is not used.
// Unless this gives null, the kernel must not read the input's elements, which may be absent.
template <typename T>
const T* PackedMatrix(PrepareContext& p, int i, MatrixViewOf<T> layout);

}  // namespace sluice::internal
