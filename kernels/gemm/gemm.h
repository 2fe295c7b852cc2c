// The matrix product, on which MatMul and the convolutions run. T is float or double.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/matrix_view.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// C = epilogue(A B).
template <typename T>
struct ProductOf {
  MatrixViewOf<T> a, b;
  const T* packed_b = nullptr;  // What PackMatrix made of `b`, whose own data is then not read; or null.
  T* c = nullptr;               // Must not overlap A or B.
  Axis c_rows;                  // The columns of C are contiguous.
  EpilogueOf<T> epilogue;
  // Goes through packed weights from the last column to the first, if it has few rows. Taking turns with this finds in
  // the cache what the last product read last. It changes no bit of the result.
  bool backwards = false;

  int64_t rows() const { return a.rows.size(); }
  int64_t depth() const { return a.cols.size(); }
  int64_t cols() const { return b.cols.size(); }
};
using Product = ProductOf<float>;

// Computes a product on the pool, or on the caller if the product is small. The bits of the result depend on the
// shapes, the size of the pool and the instruction set, and on nothing else.
template <typename T = float>
void Gemm(const ProductOf<T>& product, ThreadPool& pool);

// Computes all of a product, or a block of it, on the caller. `cols` must start at a multiple of PanelWidth().
template <typename T = float>
void Gemm(const ProductOf<T>& product);
template <typename T = float>
void Gemm(const ProductOf<T>& product, Range rows, Range cols);

// Lays a right-hand operand out in the order in which the kernel reads it: panel by panel, then row by row.
template <typename T = float>
int64_t PanelWidth();
template <typename T = float>
int64_t PackedSize(int64_t rows, int64_t cols);
template <typename T = float>
void PackMatrix(const MatrixViewOf<T>& b, T* packed, ThreadPool& pool);
template <typename T = float>
void PackMatrix(const MatrixViewOf<T>& b, T* packed);
// The same for matrices of one width, one under another.
template <typename T = float>
void PackStacked(std::span<const MatrixViewOf<std::type_identity_t<T>>> parts, T* packed, ThreadPool& pool);
// The reverse, for axes that are even.
struct Panels {
  const float* data;
  int64_t width, lanes;  // Those of the instruction set that they were packed for.
};
void UnpackMatrix(const Panels& panels, const Axis& rows, const Axis& cols, float* b);

// How many floats a task may keep in use and still find in its own core's cache.
int64_t CacheFloats();
template <typename T>
int64_t CacheElements() {
  return CacheFloats() / static_cast<int64_t>(sizeof(T) / sizeof(float));
}

}  // namespace sluice::internal
