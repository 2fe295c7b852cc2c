// Matrix products, through cuBLAS.
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/runtime/run.h"

namespace sluice::internal::gpu {
namespace {

// The matrices of one operand, with a stride of 0 if one serves the whole batch.
struct Matrices {
  Matrices(KernelContext& k, const Tensor& x, bool transposed) : operation(transposed ? CUBLAS_OP_T : CUBLAS_OP_N) {
    const int64_t size = x.dim(-2) * x.dim(-1);
    Dims sizes = k.output_shape(0).dims();
    sizes[sizes.size() - 2] = x.dim(-2);
    sizes.back() = x.dim(-1);
    values = x.size() == size ? x : Expanded(k, x, sizes);
    row_length = Narrow(x.dim(-1));
    stride = x.size() == size ? 0 : size;
  }

  cublasOperation_t operation;
  Tensor values;
  int row_length;
  int64_t stride;
};

// cuBLAS reads by columns, and so sees each of our matrices transposed. It is asked for c' = b' a'.
void Multiply(KernelContext& k, bool transpose_a, bool transpose_b) {
  if (ZeroIfEmpty(k, {0, 1})) return;
  const Shape& shape = k.output_shape(0);
  const Matrices a(k, k.input(0), transpose_a), b(k, k.input(1), transpose_b);
  int64_t rows = shape.dim(-2), count = shape.size(0, shape.rank() - 2);
  if (b.stride == 0 && !transpose_a) rows *= std::exchange(count, 1);  // The matrices of `a` stack into one.
  const int columns = Narrow(shape.dim(-1)), depth = Narrow(k.input(0).dim(transpose_a ? -2 : -1));

  Gpu& gpu = GpuOf(k);
  void* c = k.output(0).mutable_data();
  Dispatch<Floats>(k.output_type(0), [&]<typename T>() {
    const T one = 1, zero = 0;
    const cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
    const cublasComputeType_t single = gpu.uses_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    gpu.WithLibraries([&](Gpu::Libraries& libraries) {
      Check(cublasGemmStridedBatchedEx(libraries.blas.get(), b.operation, a.operation, columns, Narrow(rows), depth,
                                       &one, b.values.data(), type, b.row_length, b.stride, a.values.data(), type,
                                       a.row_length, a.stride, &zero, c, type, columns, rows * columns, Narrow(count),
                                       sizeof(T) == 4 ? single : CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT),
            "multiply matrices");
    });
  });
}

void MatMulGpu(KernelContext& k) { Multiply(k, k.attr<bool>("transpose_a"), k.attr<bool>("transpose_b")); }
void BatchMatMulGpu(KernelContext& k) { Multiply(k, k.attr<bool>("adj_x"), k.attr<bool>("adj_y")); }

bool HasOneType(const Node& node) {
  return node.inputs[0].dtype() == node.outputs[0].dtype && node.inputs[1].dtype() == node.outputs[0].dtype;
}

}  // namespace

void AddMatMulKernels(KernelTable& table) {
  table.Add("MatMul", Floats(), MatMulGpu);
  for (const char* op : {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"})
    table.Add(op, Floats(), BatchMatMulGpu).If(HasOneType);
}

}  // namespace sluice::internal::gpu
