#include "kernels/dense/products.h"
// That header must come first.
#include <Eigen/Cholesky>
#include <Eigen/LU>

namespace sluice::internal::SLUICE_VARIANT {
namespace {

template <typename T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Eigen takes longer to set its blocks up than this takes to finish.
constexpr int64_t kSmallSide = 8;

template <typename T>
bool Cholesky(T* a, int64_t side) {
  Eigen::Map<Rows<T>> matrix(a, side, side);
  return Eigen::LLT<Eigen::Ref<Rows<T>>>(matrix).info() == Eigen::Success;
}

template <typename T>
void Substitute(const T* a, int64_t side, Triangle triangle, T* b, int64_t cols) {
  const bool is_upper = triangle == Triangle::kUpper;
  for (int64_t step = 0; step < side; ++step) {
    const int64_t i = is_upper ? side - 1 - step : step;
    for (int64_t j = 0; j < cols; ++j) {
      T rest = b[i * cols + j];
      for (int64_t k = is_upper ? i + 1 : 0; k < (is_upper ? side : i); ++k) rest -= a[i * side + k] * b[k * cols + j];
      b[i * cols + j] = triangle == Triangle::kLowerWithOnes ? rest : rest / a[i * side + i];
    }
  }
}

// Halving the triangle leaves most of the work to products, which needn't copy it.
template <int kMode, typename T>
void SolveAs(const T* a, int64_t stride, int64_t side, T* b, int64_t b_stride, int64_t cols) {
  constexpr int64_t kLeastToHalve = 24, kLeastCols = 4;
  if constexpr (std::is_floating_point_v<T>) {
    if (side >= kLeastToHalve && cols >= kLeastCols) {
      const int64_t top = side / 12 * 6, first = kMode == Eigen::Upper ? top : 0, second = top - first;
      const int64_t first_rows = first == 0 ? top : side - top, second_rows = side - first_rows;
      SolveAs<kMode>(a + first * (stride + 1), stride, first_rows, b + first * b_stride, b_stride, cols);
      AddProduct<T>(-1, {a + second * stride + first, stride, false}, {b + first * b_stride, b_stride, false},
                    second_rows, first_rows, cols, b + second * b_stride, b_stride);
      return SolveAs<kMode>(a + second * (stride + 1), stride, second_rows, b + second * b_stride, b_stride, cols);
    }
  }
  const auto triangle =
      Eigen::Map<const Rows<T>, 0, Eigen::OuterStride<>>(a, side, side, stride).template triangularView<kMode>();
  if (b_stride == 1) return triangle.solveInPlace(Eigen::Map<Eigen::Vector<T, Eigen::Dynamic>>(b, side));
  triangle.solveInPlace(Eigen::Map<Rows<T>, 0, Eigen::OuterStride<>>(b, side, cols, b_stride));
}

template <typename T>
void Solve(const T* a, int64_t side, Triangle triangle, T* b, int64_t cols) {
  if (side <= kSmallSide && cols <= kSmallSide) return Substitute(a, side, triangle, b, cols);
  if (triangle == Triangle::kLower) return SolveAs<Eigen::Lower>(a, side, side, b, cols, cols);
  if (triangle == Triangle::kUpper) return SolveAs<Eigen::Upper>(a, side, side, b, cols, cols);
  SolveAs<Eigen::UnitLower>(a, side, side, b, cols, cols);
}

// Factors columns [first, end) of a square matrix, from the diagonal down, and swaps whole rows as it goes.
template <typename T>
void FactorColumns(T* a, int64_t side, int64_t first, int64_t end, Eigen::Transpositions<Eigen::Dynamic>& swaps) {
  constexpr int64_t kPanel = 8;
  const auto at = [&](int64_t row, int64_t col) { return a + row * side + col; };
  if (end - first > kPanel) {
    const int64_t middle = first + ((end - first) / 2 + kPanel - 1) / kPanel * kPanel;
    FactorColumns(a, side, first, middle, swaps);
    SolveAs<Eigen::UnitLower>(at(first, first), side, middle - first, at(first, middle), side, end - middle);
    AddProduct<T>(-1, {at(middle, first), side, false}, {at(first, middle), side, false}, side - middle, middle - first,
                  end - middle, at(middle, middle), side);
    return FactorColumns(a, side, middle, end, swaps);
  }
  // The search for a pivot, and each step's update, run down columns.
  Eigen::Map<Rows<T>> matrix(a, side, side);
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> panel = matrix.block(first, first, side - first, end - first);
  int moves = 0;
  Eigen::Ref<decltype(panel)> whole(panel);
  Eigen::internal::partial_lu_impl<T, Eigen::ColMajor, int>::unblocked_lu(whole, &swaps[first], moves);
  for (int64_t row = first; row < end; ++row) {
    swaps[row] += static_cast<int>(first);
    if (swaps[row] != row) matrix.row(row).swap(matrix.row(swaps[row]));
  }
  matrix.block(first, first, side - first, end - first) = panel;
}

// A large matrix is halved, so that most of its work is products.
template <typename T>
int Lu(T* a, int64_t side, int* places) {
  constexpr int64_t kLeastToHalve = 32;
  const auto finish = [&](const Eigen::PermutationMatrix<Eigen::Dynamic>& permutation) {
    std::copy_n(permutation.indices().data(), side, places);
    return static_cast<int>(permutation.determinant());
  };
  if constexpr (std::is_floating_point_v<T>) {
    if (side >= kLeastToHalve) {
      Eigen::Transpositions<Eigen::Dynamic> swaps(side);
      FactorColumns(a, side, 0, side, swaps);
      return finish(Eigen::PermutationMatrix<Eigen::Dynamic>(swaps));
    }
  }
  Eigen::Map<Rows<T>> matrix(a, side, side);
  return finish(Eigen::PartialPivLU<Eigen::Ref<Rows<T>>>(matrix).permutationP());
}

}  // namespace

template <typename T>
TriangularKernels<T> Triangular() {
  return {Cholesky<T>, Lu<T>, Solve<T>};
}

#define SLUICE_INSTANTIATE(T) template TriangularKernels<T> Triangular();
SLUICE_FOR_EACH_TYPE(SLUICE_INSTANTIATE)

}  // namespace sluice::internal::SLUICE_VARIANT
