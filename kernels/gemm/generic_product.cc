#include "kernels/gemm/generic_product.h"

#include <Eigen/Core>
#include <vector>

#include "sluice/dispatch.h"

namespace sluice::internal {
namespace {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The [rows, cols] matrix that `operand` stands for. Copying a transpose costs little beside the product, and leaves
// one form of it to compile.
template <typename T>
const T* Plain(const GenericOperand& operand, int64_t rows, int64_t cols, std::vector<T>& copy) {
  const T* data = static_cast<const T*>(operand.data);
  if (!operand.transposed) return data;
  copy.resize(rows * cols);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) {
      copy[i * cols + j] = operand.conjugated ? Eigen::numext::conj(data[j * rows + i]) : data[j * rows + i];
    }
  }
  return copy.data();
}

template <typename T>
void MultiplyRows(const T* a, const T* b, T* c, int64_t rows, int64_t depth, int64_t cols) {
  if constexpr (std::is_integral_v<T>) {
    for (int64_t i = 0; i < rows; ++i, c += cols) {
      std::fill_n(c, cols, 0);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < cols; ++j) c[j] += a[i * depth + k] * b[k * cols + j];
      }
    }
  } else {
    using In = Eigen::Map<const Matrix<T>>;
    Eigen::Map<Matrix<T>>(c, rows, cols).noalias() = In(a, rows, depth) * In(b, depth, cols);
  }
}

}  // namespace

DType ProductType(DType dtype) {
  if (IsComplex(dtype)) return DType::kComplex128;
  if (IsInteger(dtype)) return DType::kInt64;
  return dtype == DType::kDouble ? dtype : DType::kFloat;
}

void MultiplyGeneric(DType dtype, int64_t rows, int64_t depth, int64_t cols, const GenericOperand& a,
                     const GenericOperand& b, void* c, ThreadPool& pool) {
  Dispatch<TypeList<double, std::complex<double>, int64_t>>(dtype, [&]<typename Element>() {
    using T = ComputeType<Element>;
    std::vector<T> a_copy, b_copy;
    const T *left = Plain(a, rows, depth, a_copy), *right = Plain(b, depth, cols, b_copy);
    pool.ParallelFor(rows, depth * cols / 2, [&](int64_t begin, int64_t end) {
      MultiplyRows(left + begin * depth, right, static_cast<T*>(c) + begin * cols, end - begin, depth, cols);
    });
  });
}

}  // namespace sluice::internal
