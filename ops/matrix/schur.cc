// Functions of a square matrix, applied to the triangle of its Schur form. A real matrix goes through as a complex one.
#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

using Upper = Matrix<Complex>;

// Björck and Hammarling's recurrence, which follows from root root = t.
Upper SquareRoot(const Problem&, const Upper& t) {
  Upper root = Upper::Zero(t.rows(), t.cols());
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
Upper Logarithm(const Problem& p, const Upper& t) {
  constexpr int kMostRoots = 100, kTerms = 20;
  constexpr double kRadius = 0.15;
  const Upper identity = Upper::Identity(t.rows(), t.cols());
  Upper root = t;
  int roots = 0;
  for (; (root - identity).norm() > kRadius; ++roots) {
    if (roots == kMostRoots) return kNan * t;
    root = SquareRoot(p, root);
  }
  const Upper x = identity - root;
  Upper sum = identity / kTerms;
  for (int n = kTerms - 1; n > 0; --n) sum = identity / n + p.Times(x, sum);
  return -std::exp2(roots) * p.Times(x, sum);
}

template <Upper (*kFunction)(const Problem&, const Upper&)>
void Apply(const Problem& p) {
  const auto a = p.input<Complex>(0);
  if (!a.allFinite()) return p.output<Complex>(0).fill(kNan);
  Matrix<Complex> u(a.rows(), a.cols()), t(a.rows(), a.cols());
  const bool converged = Schur(a.data(), a.rows(), u.data(), t.data());
  Matrix<Complex> result = p.Times(p.Times(u, kFunction(p, t)), Adjoint(u));
  // A real matrix with a negative eigenvalue has no real result.
  const bool lost = !IsComplex(p.k.output_type(0)) && result.imag().norm() > 1e-6 * result.norm();
  if (lost || !converged) result.fill(kNan);
  p.output<Complex>(0) = result;
}

}  // namespace

void RegisterSchurOps(OpRegistry& registry) {
  Define(registry, "MatrixSquareRoot", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, {.complex = Apply<SquareRoot>}); });
  Define(registry, "MatrixLogarithm", {"input: T"}, {"output: T"}, {"T: complextype"})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, {.complex = Apply<Logarithm>}); });
}

}  // namespace sluice::internal
