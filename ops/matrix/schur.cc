// What follows from the Schur form of a general square matrix. Real matrices go through it as complex ones.
#include <Eigen/Eigenvalues>
#include <unsupported/Eigen/MatrixFunctions>

#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

using Complex = std::complex<double>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

void Eig(const Problem& p) {
  const Eigen::ComplexEigenSolver<Matrix<Complex>> solver(p.input<Complex>(0), p.k.attr<bool>("compute_v"));
  if (solver.info() != Eigen::Success) throw InvalidArgument("the eigenvalues didn't converge; is the matrix finite?");
  p.output<Complex>(0) = solver.eigenvalues().transpose();
  if (p.k.attr<bool>("compute_v")) p.output<Complex>(1) = solver.eigenvectors();
}

void SquareRoot(const Problem& p) {
  Matrix<Complex> root = p.input<Complex>(0).sqrt();
  // A real matrix with a negative eigenvalue has no real root.
  if (!IsComplex(p.k.output_type(0)) && root.imag().norm() > 1e-6 * root.norm()) root.fill(kNan);
  p.output<Complex>(0) = root;
}

void Logarithm(const Problem& p) {
  // Eigen takes square roots until it nears the identity, which a singular matrix never does.
  const Matrix<Complex> a = p.input<Complex>(0);
  const Eigen::ComplexSchur<Matrix<Complex>> schur(a);
  const bool exists = schur.matrixT().allFinite() && schur.matrixT().diagonal().cwiseAbs().minCoeff() > 0;
  if (!exists) return p.output<Complex>(0).fill({kNan, kNan});
  p.output<Complex>(0) = Matrix<Complex>(a.log());
}

}  // namespace

void RegisterSchurOps(OpRegistry& registry) {
  Define(registry, "Eig", {"input: T"}, {"e: Tout", "v: Tout"},
         {kMatrixTypes, "Tout: complextype", "compute_v: bool = true"})
      .Shape(EigShape)
      .Cpu([](KernelContext& k) { SolveEach(k, nullptr, Eig); });
  Define(registry, "MatrixSquareRoot", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, nullptr, SquareRoot); });
  Define(registry, "MatrixLogarithm", {"input: T"}, {"output: T"}, {"T: complextype"})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, nullptr, Logarithm); });
}

}  // namespace sluice::internal
