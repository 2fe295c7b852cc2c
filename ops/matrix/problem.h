// Runs a computation on each matrix of a batch, in its DenseType.
#pragma once

#include <Eigen/Core>
#include <span>

#include "kernels/dense/dense.h"
#include "kernels/gemm/generic_product.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

using Complex = std::complex<double>;
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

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
  Eigen::Map<const Matrix<T>> input(int i) const {
    return {static_cast<const T*>(inputs_[i].data), inputs_[i].rows, inputs_[i].cols};
  }
  template <typename T>
  Eigen::Map<Matrix<T>> output(int i) const {
    return {static_cast<T*>(outputs_[i].data), outputs_[i].rows, outputs_[i].cols};
  }

  // MatMul's product, which is quicker than Eigen's, and compiled already.
  template <typename T>
  Matrix<T> Times(const Matrix<T>& a, const Matrix<T>& b) const {
    Matrix<T> c(a.rows(), b.cols());
    MultiplyGeneric({kDTypeOf<T>, a.rows(), a.cols(), b.cols()}, {a.data()}, {b.data()}, c.data(), k.pool());
    return c;
  }

  const KernelContext& k;

 private:
  std::span<const Operand> inputs_, outputs_;
};

struct Solvers {
  using Solver = void (*)(const Problem&);
  Solver floats, doubles, complex;
};
#define SLUICE_SOLVERS(Solver) \
  Solvers { Solver<float>, Solver<double>, Solver<Complex> }

// Calls the solver for the op's DenseType, or if that is null the one for complex numbers, with each item of the inputs
// of rank 2 or more. Their batches broadcast. An item whose results are all empty is skipped.
void SolveEach(KernelContext& k, const Solvers& solvers);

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
