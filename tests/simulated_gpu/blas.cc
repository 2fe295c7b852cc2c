// Stand-ins for cuBLASLt. Matrices are stored by columns.
#include <cublasLt.h>

#include <cstring>
#include <map>

#include "tests/simulated_gpu/arithmetic.h"
#include "tests/simulated_gpu/machine.h"

using namespace sluice;
using namespace sluice::simulated;

namespace {

// An operation, a layout or a preference.
struct Description {
  // `wanted` is the size that NVIDIA documents for the attribute.
  cublasStatus_t Set(int name, const void* value, size_t bytes, size_t wanted) {
    if (bytes != wanted) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&(attributes[name] = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
  int64_t Get(int name, int64_t otherwise) const { return attributes.contains(name) ? attributes.at(name) : otherwise; }

  int type = 0;
  int64_t rows = 0, columns = 0, leading = 0;
  std::map<int, int64_t> attributes;
};

Description& Of(void* object) { return *static_cast<Description*>(object); }

template <typename Pointer>
cublasStatus_t Create(Pointer* object, Description description = {}) {
  *object = reinterpret_cast<Pointer>(new Description(std::move(description)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Destroy(void* object) {
  RequireRunning();
  delete &Of(object);
  return CUBLAS_STATUS_SUCCESS;
}

DType DTypeOf(int type) {
  if (type == CUDA_R_16F) return DType::kHalf;
  if (type == CUDA_R_16BF) return DType::kBFloat16;
  return type == CUDA_R_64F ? DType::kDouble : DType::kFloat;
}

struct Matrices {
  Matrices(void* layout, const void* data)
      : elements{DTypeOf(Of(layout).type), data},
        rows(Of(layout).rows),
        columns(Of(layout).columns),
        leading(Of(layout).leading),
        count(Of(layout).Get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1)),
        stride(Of(layout).Get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0)) {}

  void Check(uint64_t alignment) const {
    RequireOnCard(CurrentCard(), elements.data,
                  (stride * (count - 1) + leading * (columns - 1) + rows) * elements.width(), alignment);
    Require(count == 1 || stride * elements.width() % alignment == 0,
            "each matrix of a batch is aligned as was promised");
  }

  template <typename T>
  std::vector<T> Read(int64_t item) const {
    return elements.Read<T>(item * stride, rows, 1, columns, leading);
  }

  Elements elements;
  int64_t rows, columns, leading, count, stride;
};

struct Product {
  Product(void* operation, const Matrices& a, const Matrices& b, const Matrices& c, const Matrices& d)
      : a(a),
        b(b),
        c(c),
        d(d),
        compute(Of(operation).type),
        flip_a(Of(operation).Get(CUBLASLT_MATMUL_DESC_TRANSA, 0)),
        flip_b(Of(operation).Get(CUBLASLT_MATMUL_DESC_TRANSB, 0)),
        epilogue(Of(operation).Get(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT)),
        bias{d.elements.dtype, reinterpret_cast<void*>(Of(operation).Get(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0))} {}

  int64_t depth() const { return flip_a ? a.rows : a.columns; }

  bool IsValid() const {
    for (const Matrices* each : {&a, &b, &c, &d}) {
      if (std::min({each->rows, each->columns, each->count}) < 1 || each->leading < each->rows ||
          each->count != d.count)
        return false;
      if (each->elements.dtype != d.elements.dtype) return false;
    }
    return (flip_a ? a.columns : a.rows) == d.rows && (flip_b ? b.rows : b.columns) == d.columns &&
           (flip_b ? b.columns : b.rows) == depth() && (d.count == 1 || d.stride >= d.rows) &&
           (d.elements.dtype == DType::kDouble) == (compute == CUBLAS_COMPUTE_64F);
  }

  template <typename T>
  void Run(bool adds) const {
    const std::vector<T> biases = epilogue & CUBLASLT_EPILOGUE_BIAS ? bias.Read<T>(0, d.rows) : std::vector<T>(d.rows);
    for (int64_t item = 0; item < d.count; ++item) {
      std::vector<T> sums = adds ? c.Read<T>(item) : std::vector<T>(d.rows * d.columns);
      AddProduct(d.rows, d.columns, depth(), a.Read<T>(item).data(), flip_a, b.Read<T>(item).data(), flip_b,
                 sums.data());
      if (controls().fault == Fault::kWrongProducts) sums.back() += 1;
      for (int64_t column = 0; column < d.columns; ++column) {
        T* values = &sums[column * d.rows];
        for (int64_t row = 0; row < d.rows; ++row) {
          values[row] += biases[row];
          if (epilogue & CUBLASLT_EPILOGUE_RELU) values[row] = Relu(values[row]);
        }
        d.elements.Write(item * d.stride + column * d.leading, values, d.rows);
      }
    }
  }

  Matrices a, b, c, d;
  int compute;
  bool flip_a, flip_b;
  int64_t epilogue;
  Elements bias;
};

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "a simulated error";
}

size_t cublasLtGetVersion() { return CUDART_VERSION * 10; }

cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int* value) {
  *value = type == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return Create(handle, {.type = CurrentCard()}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType scale) {
  Require((scale == CUDA_R_64F) == (compute == CUBLAS_COMPUTE_64F), "alpha and beta have the type of the sums");
  return Create(operation, {.type = compute});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return Destroy(operation); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return Of(operation).Set(name, value, bytes, name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? 8 : 4);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return Create(layout, {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return Destroy(layout); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  return Of(layout).Set(name, value, bytes, name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? 4 : 8);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return Create(preference); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return Destroy(preference); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  return Of(preference).Set(name, value, bytes, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

// The algorithm relies on all the alignment that it is promised, and a deep product wants a workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  const Product product(operation, {a, nullptr}, {b, nullptr}, {c, nullptr}, {d, nullptr});
  Require(product.IsValid(), "a product's matrices fit together");
  *results = {};
  for (int i = 0; i < 4; ++i)
    results->algo.data[i] = Of(preference).Get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  results->workspaceSize = product.depth() >= 256 ? 1024 : 0;
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = Lock();
  Require(Of(handle).type == CardOf(stream), "a handle is given a stream of its own card");
  const Product product(operation, {a_layout, a}, {b_layout, b}, {c_layout, c}, {d_layout, d});
  int i = 0;
  for (const Matrices* each : {&product.a, &product.b, &product.c, &product.d}) each->Check(algorithm->data[i++]);
  if (product.epilogue & CUBLASLT_EPILOGUE_BIAS)
    RequireOnCard(CurrentCard(), product.bias.data, product.d.rows * product.bias.width(), 16);
  if (workspace_bytes > 0) RequireOnCard(CurrentCard(), workspace, workspace_bytes, 256);
  const bool is_double = product.compute == CUBLAS_COMPUTE_64F;
  const auto number = [&](const void* factor) {
    return is_double ? *static_cast<const double*>(factor) : *static_cast<const float*>(factor);
  };
  Require(number(alpha) == 1 && (number(beta) == 0 || number(beta) == 1), "alpha is 1, and beta is 0 or 1");
  controls().tf32_calls += product.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  Launch(stream, [=, adds = number(beta) == 1] { is_double ? product.Run<double>(adds) : product.Run<float>(adds); });
  return CUBLAS_STATUS_SUCCESS;
}
