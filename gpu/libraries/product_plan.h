#pragma once

#include <optional>

#include "gpu/runtime/gpu.h"

namespace sluice::internal::gpu {

// A batch of products as cuBLASLt takes them, stored by columns: d = relu(a b + addend + bias).
struct ProductProblem {
  struct Matrices {
    int64_t leading = 0, stride = 0;
    uint32_t alignment = 16;  // In bytes.
    bool transposed = false;
    uint8_t filler[3] = {};
  };

  int64_t m, n, k, count;
  Matrices a, b, d;  // The addend lies as d does.
  DType dtype;
  bool biases = false, adds = false, relu = false;
  uint32_t filler = 0;
};
static_assert(std::has_unique_object_representations_v<ProductProblem>, "its bytes are the key of its plan");

// The first algorithm by cuBLASLt's heuristics that keeps its partial sums in full precision and in a fixed order.
class ProductPlan {
 public:
  struct Addresses {
    const void *a, *b;
    void* d;
    const void *addend = nullptr, *bias = nullptr;  // The bias is aligned to 16 bytes.
    void* workspace = nullptr;
  };

  ProductPlan(Gpu& gpu, const ProductProblem& problem);

  bool exists() const { return exists_; }
  size_t workspace_bytes() const { return choice_.workspaceSize; }
  // Returns false, having done nothing, if cuBLASLt refuses after all.
  bool Run(Gpu& gpu, const Addresses& addresses);

  // Once it is known. See gpu/kernels/epilogue.h.
  std::atomic<std::optional<bool>> keeps_nan;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Layout Describe(const ProductProblem::Matrices& matrices, int64_t rows, int64_t columns) const;
  cublasStatus_t Execute(cublasLtHandle_t blas, const Addresses& addresses, cudaStream_t stream) const;

  const ProductProblem problem_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout a_, b_, d_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
  std::atomic<bool> exists_ = false, has_run_ = false;
};

}  // namespace sluice::internal::gpu
