// Decompositions of one row-major matrix, which is not empty. They are Eigen's, as TensorFlow's are, so their factors
// have the same signs.
#pragma once

#include <complex>
#include <cstdint>

#include "sluice/dtype.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

enum class Triangle : uint8_t { kLower, kUpper, kLowerWithOnes };

template <typename T>
struct TriangularKernels {
  // Reads and writes the lower triangle. False if the matrix isn't positive definite.
  bool (*cholesky)(T* a, int64_t side);
  // Leaves both factors in `a`, and gives the place of each of its rows in their product. Returns the permutation's
  // sign.
  int (*lu)(T* a, int64_t side, int* places);
  // Replaces `b` with the x of a x = b.
  void (*solve)(const T* a, int64_t side, Triangle triangle, T* b, int64_t cols);
};

template <typename T>
struct OrthogonalKernels {
  using Real = decltype(std::abs(T()));

  // `q` has `width` columns, and `r` so many rows.
  void (*qr)(const T* a, int64_t rows, int64_t cols, int64_t width, T* q, T* r);
  // a = u diag(s) v', for a finite `a`. The vectors may both be null, and are square if `full`.
  void (*svd)(const T* a, int64_t rows, int64_t cols, bool full, Real* s, T* u, T* v);
  // Reads the lower triangle. The vectors may be null. False if it doesn't converge.
  bool (*self_adjoint_eig)(const T* a, int64_t side, Real* values, T* vectors);
};

// The type that matrices of `dtype` are decomposed in: float, double or complex double.
DType DenseType(DType dtype);

// For a DenseType, in the best instructions that this CPU has.
template <typename T>
TriangularKernels<T> BestTriangular();
template <typename T>
OrthogonalKernels<T> BestOrthogonal();

// a = u t u', where `t` is upper triangular. False if it doesn't converge.
bool Schur(const std::complex<double>* a, int64_t side, std::complex<double>* u, std::complex<double>* t);

// While one lives, the decompositions that this thread runs share their products out over `pool`.
class DenseThreads {
 public:
  explicit DenseThreads(ThreadPool& pool);
  DenseThreads(const DenseThreads&) = delete;
  DenseThreads& operator=(const DenseThreads&) = delete;
  ~DenseThreads();

 private:
  ThreadPool* outer_;
};

// Rows that are `stride` apart, or columns if it is transposed.
template <typename T>
struct DenseOperand {
  const T* data;
  int64_t stride;
  bool transposed;
};

// c += scale a b, of float or double.
template <typename T>
void AddProduct(T scale, DenseOperand<T> a, DenseOperand<T> b, int64_t rows, int64_t depth, int64_t cols, T* c,
                int64_t c_stride);

// The same sources make both. Each takes long to compile, so `avx2` has no complex numbers, and `portable` no floats.
#define SLUICE_DECLARE_DENSE(variant) \
  namespace variant {                 \
  template <typename T>               \
  TriangularKernels<T> Triangular();  \
  template <typename T>               \
  OrthogonalKernels<T> Orthogonal();  \
  }
SLUICE_DECLARE_DENSE(portable)
SLUICE_DECLARE_DENSE(avx2)
#undef SLUICE_DECLARE_DENSE

}  // namespace sluice::internal
