#include "kernels/dense/dense.h"

#include <algorithm>
#include <utility>

#include "kernels/gemm/gemm.h"
#include "kernels/scratch.h"

namespace sluice::internal {
namespace {

using Complex = std::complex<double>;

#ifdef __x86_64__
bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#define SLUICE_BEST(T, Kind) (HasAvx2() ? avx2::Kind<T>() : portable::Kind<T>())
#define SLUICE_FOR_FLOATS(Kind) avx2::Kind<float>()
#else
bool HasAvx2() { return false; }
#define SLUICE_BEST(T, Kind) portable::Kind<T>()
#define SLUICE_FOR_FLOATS(Kind) (Kind##Kernels<float>())
#endif

thread_local ThreadPool* dense_pool = nullptr;

template <typename T>
MatrixViewOf<T> ViewOf(DenseOperand<T> x, int64_t rows, int64_t cols) {
  return {x.data, {rows, x.transposed ? 1 : x.stride}, {cols, x.transposed ? x.stride : 1}};
}

}  // namespace

DenseThreads::DenseThreads(ThreadPool& pool) : outer_(std::exchange(dense_pool, &pool)) {}
DenseThreads::~DenseThreads() { dense_pool = outer_; }

template <typename T>
void AddProduct(T scale, DenseOperand<T> a, DenseOperand<T> b, int64_t rows, int64_t depth, int64_t cols, T* c,
                int64_t c_stride) {
  const ScratchOf<T> scales(cols);
  std::fill_n(scales.data(), cols, scale);
  const ProductOf<T> product{.a = ViewOf(a, rows, depth),
                             .b = ViewOf(b, depth, cols),
                             .c = c,
                             .c_rows = {rows, c_stride},
                             .epilogue = {.scale = scales.data(), .addend = c}};
  // The rest of a decomposition runs on this thread, so a small product isn't worth taking out of its cache.
  constexpr int64_t kLeastToShare = 1 << 20;
  if (dense_pool && rows * depth * cols >= kLeastToShare) return Gemm(product, *dense_pool);
  Gemm(product);
}
template void AddProduct(float, DenseOperand<float>, DenseOperand<float>, int64_t, int64_t, int64_t, float*, int64_t);
template void AddProduct(double, DenseOperand<double>, DenseOperand<double>, int64_t, int64_t, int64_t, double*,
                         int64_t);

DType DenseType(DType dtype) {
  if (IsComplex(dtype)) return DType::kComplex128;
  return dtype != DType::kDouble && HasAvx2() ? DType::kFloat : DType::kDouble;
}

template <>
TriangularKernels<float> BestTriangular() {
  return SLUICE_FOR_FLOATS(Triangular);
}
template <>
TriangularKernels<double> BestTriangular() {
  return SLUICE_BEST(double, Triangular);
}
template <>
TriangularKernels<Complex> BestTriangular() {
  return portable::Triangular<Complex>();
}

template <>
OrthogonalKernels<float> BestOrthogonal() {
  return SLUICE_FOR_FLOATS(Orthogonal);
}
template <>
OrthogonalKernels<double> BestOrthogonal() {
  return SLUICE_BEST(double, Orthogonal);
}
template <>
OrthogonalKernels<Complex> BestOrthogonal() {
  return portable::Orthogonal<Complex>();
}

}  // namespace sluice::internal
