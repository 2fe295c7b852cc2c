// Runs a computation on each matrix of a batch. It is done in double or complex double whatever the op's type, since
// each instance of a decomposition takes long to compile.
#pragma once

#include <Eigen/Core>
#include <span>

#include "kernels/gemm/generic_product.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

using Complex = std::complex<double>;
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <typename T>
Matrix<T> Adjoint(const Matrix<T>& a) {
  return a.adjoint();
}

// One item of the batch. A result that is a vector or a scalar counts as a matrix with one row.
class Problem {
 public:
  struct Operand {
    void* data;
    int64_t rows, cols;
  };

  Problem(const KernelContext& k, std::span<const Operand> inputs, std::span<const Operand> outputs)
      : k(k), inputs_(inputs), outputs_(outputs) {}

  template <typename T>
  Matrix<T> input(int i) const {
    return View<T>(inputs_[i]);
  }
  template <typename T>
  auto output(int i) const {
    return View<T>(outputs_[i]);
  }

  // MatMul's product, so that it isn't compiled again. That takes rows, and so multiplies the transposes.
  template <typename T>
  Matrix<T> Times(const Matrix<T>& a, const Matrix<T>& b) const {
    Matrix<T> c(a.rows(), b.cols());
    MultiplyGeneric(kDTypeOf<T>, b.cols(), a.cols(), a.rows(), {b.data()}, {a.data()}, c.data(), k.pool());
    return c;
  }

  const KernelContext& k;

 private:
  template <typename T>
  static auto View(const Operand& operand) {
    using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<RowMajor>(static_cast<T*>(operand.data), operand.rows, operand.cols);
  }

  std::span<const Operand> inputs_, outputs_;
};

using Solver = void (*)(const Problem&);

// Calls `complex` if the op's type is complex or `real` is null, and otherwise `real`, with each item of the inputs of
// rank 2 or more. Their batches broadcast. An item whose results are all empty is skipped.
void SolveEach(KernelContext& k, Solver real, Solver complex);

// The shortest x that brings `a x` nearest to `b`, whatever the rank of `a`. Singular values count as zero if they are
// lost in the rounding of the op's type.
template <typename T>
Matrix<T> ShortestSolution(const Problem& p, const Matrix<T>& a, const Matrix<T>& b);

// Input `i`, which must be a batch of square matrices.
PartialShape SquareInput(ShapeContext& c, int i);
void SquareShape(ShapeContext& c);

inline constexpr std::string_view kMatrixTypes = "T: {floattype, complextype}";

void RegisterFactorOps(OpRegistry& registry);
void RegisterSchurOps(OpRegistry& registry);
void RegisterSolveOps(OpRegistry& registry);
void RegisterTridiagonalOps(OpRegistry& registry);

}  // namespace sluice::internal
