#pragma once

#include "kernels/gemm/matrix_view.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// C = A B, where every axis is even and C is dense.
template <typename T>
struct IntegerProduct {
  MatrixViewOf<T> a, b;
  T* c;
};

// For uint32_t or uint64_t, whose sums wrap as signed ones do.
template <typename T>
void MultiplyIntegers(const IntegerProduct<T>& product, ThreadPool& pool);

}  // namespace sluice::internal
