#include "gpu/libraries/product_plan.h"

namespace sluice::internal::gpu {
namespace {

constexpr uint64_t kLargestWorkspace = 32 << 20;  // What NVIDIA advises for its newest cards.

cudaDataType TypeOf(DType dtype) {
  if (dtype == DType::kHalf) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kDouble ? CUDA_R_64F : CUDA_R_32F;
}

bool IsRefusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

template <typename T>
void Set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  Check(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value), "describe a product");
}
template <typename T>
void Set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  Check(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value), "describe a matrix");
}
template <typename T>
void Set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  Check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value), "choose an algorithm");
}

}  // namespace

ProductPlan::Layout ProductPlan::Describe(const ProductProblem::Matrices& matrices, int64_t rows,
                                          int64_t columns) const {
  if (matrices.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t raw = nullptr;
  Check(cublasLtMatrixLayoutCreate(&raw, TypeOf(problem_.dtype), rows, columns, matrices.leading), "describe a matrix");
  Layout layout(raw);
  Set(raw, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(problem_.count));
  Set(raw, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.stride);
  return layout;
}

ProductPlan::ProductPlan(Gpu& gpu, const ProductProblem& problem) : problem_(problem) {
  if (std::max({problem.m, problem.n, problem.k, problem.count}) > INT32_MAX) return;
  const bool is_double = problem.dtype == DType::kDouble;
  cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (problem.dtype == DType::kFloat && gpu.uses_tf32()) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  cublasLtMatmulDesc_t operation = nullptr;
  Check(cublasLtMatmulDescCreate(&operation, compute, is_double ? CUDA_R_64F : CUDA_R_32F), "describe a product");
  operation_.reset(operation);
  Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, problem.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, problem.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  const uint32_t epilogue = (problem.biases ? CUBLASLT_EPILOGUE_BIAS : 0) | (problem.relu ? CUBLASLT_EPILOGUE_RELU : 0);
  if (epilogue != 0) Set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  // The heuristics look at how the bias is aligned, and at nothing behind the pointer.
  if (problem.biases) Set<uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 16);
  a_ = Describe(problem.a, problem.m, problem.k);
  b_ = Describe(problem.b, problem.k, problem.n);
  d_ = Describe(problem.d, problem.m, problem.n);

  cublasLtMatmulPreference_t preference = nullptr;
  Check(cublasLtMatmulPreferenceCreate(&preference), "choose an algorithm");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned(preference);
  Set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kLargestWorkspace);
  Set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.d.alignment);
  Set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(gpu.blas(), operation, a_.get(), b_.get(), d_.get(),
                                                               d_.get(), preference, 1, &choice_, &found);
  if (!IsRefusal(status)) Check(status, "choose an algorithm");
  exists_ = status == CUBLAS_STATUS_SUCCESS && found > 0;
}

cublasStatus_t ProductPlan::Execute(cublasLtHandle_t blas, const Addresses& at, cudaStream_t stream) const {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto factor = [&](bool one) -> const void* {
    if (problem_.dtype == DType::kDouble) return &kDoubles[one];
    return &kFloats[one];
  };
  if (problem_.biases) Set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
  return cublasLtMatmul(blas, operation_.get(), factor(true), at.a, a_.get(), at.b, b_.get(), factor(problem_.adds),
                        problem_.adds ? at.addend : at.d, d_.get(), at.d, d_.get(), &choice_.algo, at.workspace,
                        choice_.workspaceSize, stream);
}

bool ProductPlan::Run(Gpu& gpu, const Addresses& addresses) {
  if (has_run_) {
    gpu.stream().Launch(Signature(this, addresses), [this, blas = gpu.blas(), addresses](cudaStream_t stream) {
      Check(Execute(blas, addresses, stream), "multiply matrices");
    });
    return true;
  }
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  gpu.stream().LaunchNow([&](cudaStream_t stream) { status = Execute(gpu.blas(), addresses, stream); });
  exists_ = !IsRefusal(status);
  if (exists_) Check(status, "multiply matrices");
  return has_run_ = exists_.load();
}

}  // namespace sluice::internal::gpu
