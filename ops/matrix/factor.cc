// Decompositions into orthogonal factors. Their signs are arbitrary, so these follow the algorithms that TensorFlow
// uses, which for the singular values holds up to 15 columns.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "ops/common/schema.h"
#include "ops/matrix/least_squares.h"

namespace sluice::internal {
namespace {

using Complex = std::complex<double>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <typename T>
void Qr(const Problem& p) {
  const Eigen::HouseholderQR<Matrix<T>> factors(p.input<T>(0));
  Matrix<T> q = Matrix<T>::Identity(factors.rows(), p.output<T>(0).cols()), r = factors.matrixQR().topRows(q.cols());
  factors.householderQ().applyThisOnTheLeft(q);
  r.template triangularView<Eigen::StrictlyLower>().setZero();
  p.output<T>(0) = q;
  p.output<T>(1) = r;
}

template <typename T>
void Svd(const Problem& p) {
  const Matrix<T> a = p.input<T>(0);
  if (a.size() == 0 || !a.allFinite()) {
    for (int i = 0; i < 3; ++i) a.size() == 0 ? void(p.output<T>(i).setIdentity()) : p.output<T>(i).fill(kNan);
    return;
  }
  const int full = Eigen::ComputeFullU | Eigen::ComputeFullV, thin = Eigen::ComputeThinU | Eigen::ComputeThinV;
  const Eigen::JacobiSVD<Matrix<T>> svd(a, !p.k.attr<bool>("compute_uv")     ? 0
                                           : p.k.attr<bool>("full_matrices") ? full
                                                                             : thin);
  p.output<T>(0) = svd.singularValues().transpose().template cast<T>();
  if (!svd.computeU()) return;
  p.output<T>(1) = svd.matrixU();
  p.output<T>(2) = svd.matrixV();
}

// Reads the lower triangle.
template <typename T>
void SelfAdjointEig(const Problem& p) {
  const bool with_vectors = p.k.attr<bool>("compute_v");
  const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(
      p.input<T>(0), with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) throw InvalidArgument("the eigenvalues didn't converge; is the matrix finite?");
  p.output<T>(0) = solver.eigenvalues().transpose().template cast<T>();
  if (with_vectors) p.output<T>(1) = solver.eigenvectors();
}

// The sizes of a batch of matrices and of their factors.
struct Sides {
  explicit Sides(ShapeContext& c) : matrices(c.WithRankAtLeast(c.input(0), 2)), full(c.attr<bool>("full_matrices")) {}

  Dim shorter() const { return std::min(matrices.dim(-2).value(), matrices.dim(-1).value()); }
  // The orthogonal factor whose columns are as long as `axis`.
  PartialShape Factor(int axis) const {
    return matrices.WithDim(-2, matrices.dim(axis)).WithDim(-1, full ? matrices.dim(axis) : shorter());
  }

  PartialShape matrices;
  bool full;
};

void QrShape(ShapeContext& c) {
  const Sides sides(c);
  c.set_output(0, sides.Factor(-2));
  c.set_output(1, sides.matrices.WithDim(-2, sides.Factor(-2).dim(-1)));
}

void SvdShape(ShapeContext& c) {
  const Sides sides(c);
  c.set_output(0, sides.matrices.Slice(0, -2).Concat({sides.shorter()}));
  for (const int i : {1, 2}) c.set_output(i, c.attr<bool>("compute_uv") ? sides.Factor(i - 3) : PartialShape{0});
}

}  // namespace

template <typename T>
Matrix<T> ShortestSolution(const Matrix<T>& a, const Matrix<T>& b, double epsilon) {
  if (!a.allFinite()) return Matrix<T>::Constant(a.cols(), b.cols(), kNan);
  Eigen::JacobiSVD<Matrix<T>> svd(a, Eigen::ComputeThinU | Eigen::ComputeThinV);
  svd.setThreshold(epsilon * static_cast<double>(std::min(a.rows(), a.cols())));
  return svd.solve(b);
}
template Matrix<double> ShortestSolution(const Matrix<double>&, const Matrix<double>&, double);
template Matrix<Complex> ShortestSolution(const Matrix<Complex>&, const Matrix<Complex>&, double);

void RegisterFactorOps(OpRegistry& registry) {
  constexpr std::string_view kFull = "full_matrices: bool = false";
  Define(registry, "Qr", {"input: T"}, {"q: T", "r: T"}, {kMatrixTypes, kFull})
      .Shape(QrShape)
      .Cpu([](KernelContext& k) { SolveEach(k, Qr<double>, Qr<Complex>); });
  Define(registry, "Svd", {"input: T"}, {"s: T", "u: T", "v: T"}, {kMatrixTypes, kFull, "compute_uv: bool = true"})
      .Shape(SvdShape)
      .Cpu([](KernelContext& k) { SolveEach(k, Svd<double>, Svd<Complex>); });
  Define(registry, "SelfAdjointEigV2", {"input: T"}, {"e: T", "v: T"}, {kMatrixTypes, "compute_v: bool = true"})
      .Shape(EigShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SelfAdjointEig<double>, SelfAdjointEig<Complex>); });
}

}  // namespace sluice::internal
