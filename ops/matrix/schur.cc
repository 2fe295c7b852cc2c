// Functions of a square matrix, applied to the triangle of its Schur form. A real matrix goes through as a complex one.
#include <Eigen/Eigenvalues>

#include "ops/common/schema.h"
#include "ops/matrix/householder.h"

namespace sluice::internal {
namespace {

using Triangle = Matrix<Complex>;

// Björck and Hammarling's recurrence, which follows from root root = t.
Triangle SquareRoot(const Problem&, const Triangle& t) {
  Triangle root = Triangle::Zero(t.rows(), t.cols());
  for (int64_t j = 0; j < t.cols(); ++j) {
    root(j, j) = std::sqrt(t(j, j));
    for (int64_t i = j - 1; i >= 0; --i) {
      Complex rest = t(i, j);
      for (int64_t n = i + 1; n < j; ++n) rest -= root(i, n) * root(n, j);
      root(i, j) = rest == 0.0 ? rest : rest / (root(i, i) + root(j, j));
    }
  }
  return root;
}

// Each square root halves the logarithm, until it is small enough for the power series. A singular matrix has none.
Triangle Logarithm(const Problem& p, const Triangle& t) {
  constexpr int kMostRoots = 100, kTerms = 20;
  constexpr double kRadius = 0.15;
  const Triangle identity = Triangle::Identity(t.rows(), t.cols());
  Triangle root = t;
  int roots = 0;
  for (; (root - identity).norm() > kRadius; ++roots) {
    if (roots == kMostRoots) return kNan * t;
    root = SquareRoot(p, root);
  }
  const Triangle x = identity - root;
  Triangle sum = identity / kTerms;
  for (int n = kTerms - 1; n > 0; --n) sum = identity / n + p.Times(x, sum);
  return -std::exp2(roots) * p.Times(x, sum);
}

template <Triangle (*kFunction)(const Problem&, const Triangle&)>
void Apply(const Problem& p) {
  Matrix<Complex> hessenberg = p.input<Complex>(0);
  if (!hessenberg.allFinite()) return p.output<Complex>(0).fill(kNan);
  const Matrix<Complex> q = ReduceToHessenberg(hessenberg);
  Eigen::ComplexSchur<Matrix<Complex>> schur;
  const Matrix<Complex>& u = schur.computeFromHessenberg(hessenberg, q).matrixU();
  Matrix<Complex> result = p.Times(p.Times(u, kFunction(p, schur.matrixT())), Adjoint(u));
  // A real matrix with a negative eigenvalue has no real result.
  const bool lost = !IsComplex(p.k.output_type(0)) && result.imag().norm() > 1e-6 * result.norm();
  if (lost || schur.info() != Eigen::Success) result.fill(kNan);
  p.output<Complex>(0) = result;
}

}  // namespace

void RegisterSchurOps(OpRegistry& registry) {
  Define(registry, "MatrixSquareRoot", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, nullptr, Apply<SquareRoot>); });
  Define(registry, "MatrixLogarithm", {"input: T"}, {"output: T"}, {"T: complextype"})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, nullptr, Apply<Logarithm>); });
}

}  // namespace sluice::internal
