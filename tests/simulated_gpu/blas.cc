// Stand-ins for cuBLAS. Matrices are stored by columns.
#include "tests/simulated_gpu/blas.h"

#include <cublas_v2.h>

#include <Eigen/Core>

#include "tests/simulated_gpu/machine.h"

using namespace sluice::simulated;

struct cublasContext {
  int card;
  cudaStream_t stream = nullptr;
};

namespace sluice::simulated {

template <typename T>
void Multiply(int64_t m, int64_t n, int64_t k, Operand<T> a, Operand<T> b, T* c, int64_t c_stride, bool adds) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using Stride = Eigen::OuterStride<>;
  const auto copy = [](Operand<T> x, int64_t rows, int64_t columns) -> Matrix {
    using View = Eigen::Map<const Matrix, 0, Stride>;
    if (x.transposed) return View(x.data, columns, rows, Stride(x.stride)).transpose();
    return View(x.data, rows, columns, Stride(x.stride));
  };
  Eigen::Map<Matrix, 0, Stride> result(c, m, n, Stride(c_stride));
  if (!adds) result.setZero();
  result.noalias() += copy(a, m, k) * copy(b, k, n);
}

template void Multiply(int64_t, int64_t, int64_t, Operand<float>, Operand<float>, float*, int64_t, bool);

}  // namespace sluice::simulated

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "a simulated error";
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  *value = type == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext{CurrentCard()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  Require(handle->card == CardOf(stream), "a handle is given a stream of its own card");
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                          int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                          long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int count, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
  const auto lock = Lock();
  const bool flip_a = op_a == CUBLAS_OP_T, flip_b = op_b == CUBLAS_OP_T;
  if (std::min({m, n, k, count}) < 1 || lda < (flip_a ? k : m) || ldb < (flip_b ? n : k) || ldc < m ||
      a_type != c_type || b_type != c_type || (c_type == CUDA_R_64F) != (compute == CUBLAS_COMPUTE_64F)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  Require(count == 1 || c_stride >= int64_t{ldc} * n, "the products of a batch don't overlap");
  controls().tf32_calls += compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const auto launch = [&]<typename T>(const T* x, const T* y, T* z) {
    Require(*static_cast<const T*>(alpha) == 1 && *static_cast<const T*>(beta) == 0, "alpha is 1 and beta is 0");
    RequireOnCard(handle->card, x, (a_stride * (count - 1) + int64_t{lda} * (flip_a ? m : k)) * sizeof(T), sizeof(T));
    RequireOnCard(handle->card, y, (b_stride * (count - 1) + int64_t{ldb} * (flip_b ? k : n)) * sizeof(T), sizeof(T));
    RequireOnCard(handle->card, z, (c_stride * (count - 1) + int64_t{ldc} * n) * sizeof(T), sizeof(T));
    Launch(handle->stream, [=] {
      for (int i = 0; i < count; ++i) {
        Multiply<T>(m, n, k, {x + i * a_stride, lda, flip_a}, {y + i * b_stride, ldb, flip_b}, z + i * c_stride, ldc);
      }
    });
  };
  if (c_type == CUDA_R_32F) {
    launch(static_cast<const float*>(a), static_cast<const float*>(b), static_cast<float*>(c));
  } else {
    launch(static_cast<const double*>(a), static_cast<const double*>(b), static_cast<double*>(c));
  }
  return CUBLAS_STATUS_SUCCESS;
}
