// The arithmetic that the stand-ins for cuBLASLt and cuDNN share.
#pragma once

#include <cstdint>
#include <vector>

#include "sluice/dtype.h"

namespace sluice::simulated {

// Elements in a card's memory. The stand-ins copy them to and from dense vectors of float or double.
struct Elements {
  size_t width() const { return SizeOf(dtype); }
  // Element (i, j) is `offset + i * stride + j * outer_stride`, and i varies fastest in the vector.
  template <typename T>
  std::vector<T> Read(int64_t offset, int64_t count, int64_t stride = 1, int64_t outer_count = 1,
                      int64_t outer_stride = 0) const;
  template <typename T>
  void Write(int64_t offset, const T* values, int64_t count) const;

  DType dtype;
  const void* data;
};

// Adds a b to c. All are dense, and stored by columns before any transposing. c has m rows and n columns.
template <typename T>
void AddProduct(int64_t m, int64_t n, int64_t k, const T* a, bool transpose_a, const T* b, bool transpose_b, T* c);

// As the libraries' epilogues do it.
double Relu(double x);

}  // namespace sluice::simulated
