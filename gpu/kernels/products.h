// Batches of matrix products, wherever their elements lie.
#pragma once

#include "gpu/kernels/epilogue.h"

namespace sluice::internal::gpu {

// The strides are along the batch's axes, the rows and the columns. One of 0 repeats.
struct Matrices {
  Matrices Transposed() const;

  const void* data;
  Dims strides;
};

// c = a b. No size is 0.
struct Products {
  DType dtype;
  Dims batch;
  int64_t rows, depth, cols;
  Matrices a, b, c;
};

// Throws LeftToCpu if cuBLASLt won't.
void Multiply(KernelContext& k, const Products& products);

// The same with an epilogue that suits the libraries, where c is all of `result`. The addend may be that too, if there
// is no activation. Returns false if cuBLASLt won't.
bool TryMultiply(KernelContext& k, const Products& products, const EpilogueLeft& epilogue, const Tensor& result);

}  // namespace sluice::internal::gpu
