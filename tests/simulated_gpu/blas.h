#pragma once

#include <cstdint>

namespace sluice::simulated {

// A matrix whose columns are `stride` apart, read as it is or transposed.
template <typename T>
struct Operand {
  const T* data;
  int64_t stride;
  bool transposed = false;
};

// c = a b, or c += a b, where c has m rows and n columns, and k terms make each sum.
template <typename T>
void Multiply(int64_t m, int64_t n, int64_t k, Operand<T> a, Operand<T> b, T* c, int64_t c_stride, bool adds = false);

}  // namespace sluice::simulated
