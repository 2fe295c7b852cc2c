#include "kernels/gemm/generic_product.h"

#include <algorithm>
#include <complex>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/integer_product.h"
#include "kernels/scratch.h"
#include "sluice/dispatch.h"

namespace sluice::internal {
namespace {

// In multiply-adds. Setting the tuned kernel up takes longer than such a product.
constexpr int64_t kTiny = 100;

// Where element (i, j) of an operand is.
struct Strides {
  Strides(const GenericOperand& operand, int64_t rows, int64_t cols)
      : row(operand.transposed ? 1 : cols), col(operand.transposed ? rows : 1) {}

  int64_t row, col;
};

template <typename T>
struct Operands {
  const T *a, *b;
  T* c;
  Strides of_a, of_b;
  bool conjugates_a, conjugates_b;
};

template <typename T>
void MultiplyTiny(const ProductSizes& s, const Operands<T>& x) {
  for (int64_t i = 0; i < s.rows; ++i) {
    for (int64_t j = 0; j < s.cols; ++j) {
      T sum = 0;
      for (int64_t k = 0; k < s.depth; ++k)
        sum += x.a[i * x.of_a.row + k * x.of_a.col] * x.b[k * x.of_b.row + j * x.of_b.col];
      x.c[i * s.cols + j] = sum;
    }
  }
}

template <std::floating_point T>
void Multiply(const ProductSizes& s, const Operands<T>& x, ThreadPool& pool) {
  if (s.rows * s.depth * s.cols <= kTiny) return MultiplyTiny(s, x);
  Gemm<T>({.a = {x.a, {s.rows, x.of_a.row}, {s.depth, x.of_a.col}},
           .b = {x.b, {s.depth, x.of_b.row}, {s.cols, x.of_b.col}},
           .c = x.c,
           .c_rows = {s.rows, s.cols}},
          pool);
}

// One real product, whose rows are the real and the imaginary parts of A's, and whose columns are those of B's.
template <typename T>
void Multiply(const ProductSizes& s, const Operands<std::complex<T>>& x, ThreadPool& pool) {
  constexpr int64_t kMostParts = 1 << 19, kLeastRows = 64;
  const int64_t width = 2 * s.cols, band = std::min(s.rows, std::max(kLeastRows, kMostParts / (2 * width)));
  const T a_sign = x.conjugates_a ? -1 : 1, b_sign = x.conjugates_b ? -1 : 1;
  const ScratchOf<T> parts(2 * band * width);
  for (int64_t first = 0; first < s.rows; first += band) {
    const int64_t rows = std::min(band, s.rows - first);
    Gemm<T>({.a = {reinterpret_cast<const T*>(x.a + first * x.of_a.row),
                   {{}, {rows, 2 * x.of_a.row}, {2, 1}},
                   {s.depth, 2 * x.of_a.col}},
             .b = {reinterpret_cast<const T*>(x.b), {s.depth, 2 * x.of_b.row}, {{}, {s.cols, 2 * x.of_b.col}, {2, 1}}},
             .c = parts.data(),
             .c_rows = {2 * rows, width}},
            pool);
    pool.ParallelFor(rows, width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T *by_real = parts.data() + 2 * i * width, *by_imag = by_real + width;
        std::complex<T>* row = x.c + (first + i) * s.cols;
        for (int64_t j = 0; j < s.cols; ++j)
          row[j] = {by_real[2 * j] - a_sign * b_sign * by_imag[2 * j + 1],
                    b_sign * by_real[2 * j + 1] + a_sign * by_imag[2 * j]};
      }
    });
  }
}

template <std::unsigned_integral T>
void Multiply(const ProductSizes& s, const Operands<T>& x, ThreadPool& pool) {
  if (s.rows * s.depth * s.cols <= kTiny) return MultiplyTiny(s, x);
  MultiplyIntegers<T>({.a = {x.a, {s.rows, x.of_a.row}, {s.depth, x.of_a.col}},
                       .b = {x.b, {s.depth, x.of_b.row}, {s.cols, x.of_b.col}},
                       .c = x.c},
                      pool);
}

}  // namespace

DType ProductType(DType dtype) {
  if (IsInteger(dtype)) return SizeOf(dtype) == 8 ? DType::kInt64 : DType::kInt32;
  return dtype == DType::kDouble || IsComplex(dtype) ? dtype : DType::kFloat;
}

void MultiplyGeneric(const ProductSizes& s, const GenericOperand& a, const GenericOperand& b, void* c,
                     ThreadPool& pool) {
  if (s.rows == 0 || s.cols == 0) return;
  Dispatch<ComplexTypes::With<float, double, int32_t, int64_t>>(s.dtype, [&]<typename Element>() {
    using T = ComputeType<Element>;
    Operands<T> x{static_cast<const T*>(a.data), static_cast<const T*>(b.data), static_cast<T*>(c),
                  Strides(a, s.rows, s.depth),   Strides(b, s.depth, s.cols),   a.transposed && a.conjugated,
                  b.transposed && b.conjugated};
    for (int64_t i = 0; i < s.count; ++i, x.a += s.rows * s.depth, x.b += s.depth * s.cols, x.c += s.rows * s.cols)
      Multiply(s, x, pool);
  });
}

}  // namespace sluice::internal
