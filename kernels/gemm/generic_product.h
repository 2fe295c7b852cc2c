// Products of row-major matrices of any type of number.
#pragma once

#include <cstdint>

#include "sluice/dtype.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// The type that products of `dtype` are computed in: float32, float64, int32, int64 or a complex one.
DType ProductType(DType dtype);

// `count` products of [rows, depth] by [depth, cols], whose operands and results each lie one after another.
struct ProductSizes {
  DType dtype;  // A ProductType.
  int64_t rows, depth, cols;
  int64_t count = 1;
};

// It takes part as it is, or transposed. Only a transpose is conjugated.
struct GenericOperand {
  const void* data;
  bool transposed = false, conjugated = false;
};

void MultiplyGeneric(const ProductSizes& sizes, const GenericOperand& a, const GenericOperand& b, void* c,
                     ThreadPool& pool);

}  // namespace sluice::internal
