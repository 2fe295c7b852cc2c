// Matrix products for the element types that have no tuned kernel.
#pragma once

#include <cstdint>

#include "sluice/dtype.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// The type that products of `dtype` are computed in: float32, float64, complex128 or int64.
DType ProductType(DType dtype);

// A row-major matrix, which takes part as it is or transposed.
struct GenericOperand {
  const void* data;
  bool transposed, conjugated;
};

// Writes the [rows, cols] product to `c`. `dtype` is a ProductType other than float32.
void MultiplyGeneric(DType dtype, int64_t rows, int64_t depth, int64_t cols, const GenericOperand& a,
                     const GenericOperand& b, void* c, ThreadPool& pool);

}  // namespace sluice::internal
