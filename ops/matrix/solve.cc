// Linear systems, and what else follows from triangular factors.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

// The first input, or its adjoint if the op asks for that.
template <typename T>
Matrix<T> Coefficients(const Problem& p) {
  return p.k.attrs().GetOr<bool>("adjoint", false) ? Adjoint(p.input<T>(0)) : p.input<T>(0);
}

// Reads only that triangle of `a`. Every solution goes through here, since each form of it takes seconds to compile.
template <typename T>
Matrix<T> SolveTriangle(const Matrix<T>& a, bool lower, Matrix<T> b) {
  if (!lower) return SolveTriangle<T>(a.reverse(), true, b.colwise().reverse()).colwise().reverse();
  a.template triangularView<Eigen::Lower>().solveInPlace(b);
  return b;
}

// As in TensorFlow, only a pivot that is exactly 0, or NaN, counts as singular.
template <typename T>
Eigen::PartialPivLU<Matrix<T>> InvertibleFactors(const Problem& p) {
  Eigen::PartialPivLU<Matrix<T>> factors(Coefficients<T>(p));
  for (const T pivot : factors.matrixLU().diagonal()) {
    if (!(std::abs(pivot) > 0)) throw InvalidArgument("the matrix is not invertible");
  }
  return factors;
}

template <typename T>
void Solve(const Problem& p) {
  const Eigen::PartialPivLU<Matrix<T>> factors = InvertibleFactors<T>(p);
  const Matrix<T> b = p.k.num_inputs() > 1 ? p.input<T>(1) : Matrix<T>::Identity(factors.rows(), factors.rows());
  Matrix<T> lower = factors.matrixLU(), permuted(b.rows(), b.cols());
  lower.diagonal().setOnes();
  for (int64_t row = 0; row < b.rows(); ++row) permuted.row(factors.permutationP().indices()[row]) = b.row(row);
  p.output<T>(0) = SolveTriangle(factors.matrixLU(), false, SolveTriangle(lower, true, permuted));
}

template <typename T>
void Lu(const Problem& p) {
  const Eigen::PartialPivLU<Matrix<T>> factors = InvertibleFactors<T>(p);
  p.output<T>(0) = factors.matrixLU();
  for (int row = 0; row < factors.rows(); ++row) p.output<T>(1)(0, factors.permutationP().indices()[row]) = row;
}

// With two outputs, they are the sign and the logarithm of the magnitude.
template <typename T>
void Determinant(const Problem& p) {
  T sign = 1;
  double log = 0;
  if (const Matrix<T> a = p.input<T>(0); a.size() > 0) {
    const Eigen::PartialPivLU<Matrix<T>> factors(a);
    sign = static_cast<double>(factors.permutationP().determinant());
    for (const T pivot : factors.matrixLU().diagonal()) {
      sign *= pivot / std::abs(pivot);
      log += std::log(std::abs(pivot));
    }
  }
  if (std::isinf(log)) sign = 0;
  if (p.k.num_outputs() == 1) return p.output<T>(0).fill(sign * std::exp(log));
  p.output<T>(0).fill(sign);
  p.output<T>(1).fill(log);
}

// A matrix that isn't positive definite gives NaN, as in TensorFlow 2.
template <typename T>
void Cholesky(const Problem& p) {
  const Eigen::LLT<Matrix<T>> factors(p.input<T>(0));
  Matrix<T> lower = factors.matrixLLT();
  if (factors.info() != Eigen::Success) lower.fill(kNan);
  lower.template triangularView<Eigen::StrictlyUpper>().setZero();
  p.output<T>(0) = lower;
}

template <typename T>
void TriangularSolve(const Problem& p) {
  const bool lower = p.k.attr<bool>("lower") != p.k.attr<bool>("adjoint");
  p.output<T>(0) = SolveTriangle(Coefficients<T>(p), lower, p.input<T>(1));
}

// The fast way solves the normal equations, of the rows or of the columns, whichever are fewer.
template <typename T>
void LeastSquares(const Problem& p) {
  const Matrix<T> a = p.input<T>(0), b = p.input<T>(1), adjoint = Adjoint(a);
  if (a.size() == 0) return p.output<T>(0).fill(0);
  if (!p.k.attr<bool>("fast")) {
    p.output<T>(0) = ShortestSolution(p, a, b);
    return;
  }
  const double regularizer = p.k.input(2).scalar<double>();
  if (!(regularizer >= 0)) throw InvalidArgument("'l2_regularizer' can't be negative, but is ", regularizer);
  const bool tall = a.rows() >= a.cols();
  Matrix<T> gram = tall ? p.Times(adjoint, a) : p.Times(a, adjoint);
  gram.diagonal().array() += regularizer;
  const Eigen::LLT<Matrix<T>> factors(gram);
  if (factors.info() != Eigen::Success) {
    throw InvalidArgument("the matrix is rank deficient; raise 'l2_regularizer', or set 'fast' to false");
  }
  const Matrix<T>& lower = factors.matrixLLT();
  const Matrix<T> x = SolveTriangle(Adjoint(lower), false, SolveTriangle(lower, true, tall ? p.Times(adjoint, b) : b));
  p.output<T>(0) = tall ? x : p.Times(adjoint, x);
}

void DeterminantShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, SquareInput(c, 0).Slice(0, -2));
}

void LuShape(ShapeContext& c) {
  SquareShape(c);
  c.set_output(1, SquareInput(c, 0).WithoutDim(-1));
}

template <bool kSquare, bool kBroadcasts = false>
void SolveShape(ShapeContext& c) {
  const PartialShape a = kSquare ? SquareInput(c, 0) : c.WithRankAtLeast(c.input(0), 2);
  const PartialShape b = c.WithRankAtLeast(c.input(1), 2);
  if (!a.dim(-2).CouldBe(b.dim(-2)))
    throw InvalidArgument("'matrix' and 'rhs' need as many rows, but are ", a, " and ", b);
  if (!kSquare) c.InputOfRank(2, 0);
  const PartialShape batch =
      kBroadcasts ? c.Broadcast(a.Slice(0, -2), b.Slice(0, -2)) : c.Merge(a.Slice(0, -2), b.Slice(0, -2));
  c.set_output(0, batch.Concat({kSquare ? c.Merge(a.dim(-1), b.dim(-2)) : a.dim(-1), b.dim(-1)}));
}

}  // namespace

void RegisterSolveOps(OpRegistry& registry) {
  constexpr std::string_view kAdjoint = "adjoint: bool = false";
  const KernelFn solve = [](KernelContext& k) { SolveEach(k, Solve<double>, Solve<Complex>); };
  const KernelFn determinant = [](KernelContext& k) { SolveEach(k, Determinant<double>, Determinant<Complex>); };
  Define(registry, "MatrixInverse", {"input: T"}, {"output: T"}, {kMatrixTypes, kAdjoint})
      .Shape(SquareShape)
      .Cpu(solve);
  Define(registry, "MatrixSolve", {"matrix: T", "rhs: T"}, {"output: T"}, {kMatrixTypes, kAdjoint})
      .Shape(SolveShape<true>)
      .Cpu(solve);
  registry.DefineLike("MatrixTriangularSolve", "MatrixSolve")
      .Attr("lower: bool = true")
      .Shape(SolveShape<true, true>)
      .Cpu([](KernelContext& k) { SolveEach(k, TriangularSolve<double>, TriangularSolve<Complex>); });
  Define(registry, "MatrixSolveLs", {"matrix: T", "rhs: T", "l2_regularizer: double"}, {"output: T"},
         {kMatrixTypes, "fast: bool = true"})
      .Shape(SolveShape<false>)
      .Cpu([](KernelContext& k) { SolveEach(k, LeastSquares<double>, LeastSquares<Complex>); });
  Define(registry, "MatrixDeterminant", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(DeterminantShape)
      .Cpu(determinant);
  Define(registry, "LogMatrixDeterminant", {"input: T"}, {"sign: T", "log_abs_determinant: T"}, {kMatrixTypes})
      .Shape(DeterminantShape)
      .Cpu(determinant);
  Define(registry, "Lu", {"input: T"}, {"lu: T", "p: output_idx_type"},
         {kMatrixTypes, "output_idx_type: {int32, int64} = int32"})
      .Shape(LuShape)
      .Cpu([](KernelContext& k) { SolveEach(k, Lu<double>, Lu<Complex>); });
  Define(registry, "Cholesky", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, Cholesky<double>, Cholesky<Complex>); });
}

}  // namespace sluice::internal
