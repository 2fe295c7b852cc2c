// Decompositions into orthogonal factors. Their signs are arbitrary, so these follow the algorithms that TensorFlow
// uses, which for the singular values holds up to 15 columns.
#include <Eigen/Eigenvalues>
#include <Eigen/SVD>

#include "ops/common/schema.h"
#include "ops/matrix/householder.h"

namespace sluice::internal {
namespace {

template <typename T>
void Qr(const Problem& p) {
  Matrix<T> r = p.input<T>(0);
  p.output<T>(0) = ReduceToTriangle(r, p.output<T>(0).cols());
  p.output<T>(1) = r.topRows(p.output<T>(0).cols());
}

// Divides `a` by its largest magnitude, which it returns, so that sums of squares can't overflow.
template <typename T>
double Normalize(Matrix<T>& a) {
  const double largest = a.cwiseAbs().maxCoeff();
  if (largest > 0) a /= largest;
  return largest;
}

// a = u diag(s) v', for a finite `a`. Jacobi's method needs a square, to which any other shape is first reduced.
template <typename T>
struct SingularValues {
  SingularValues(const Problem& p, const Matrix<T>& a, bool with_vectors, bool full) {
    const bool wide = a.cols() > a.rows();
    const int64_t side = std::min(a.rows(), a.cols());
    Matrix<T> square = wide ? Adjoint(a) : a, q;
    const double scale = Normalize(square);
    std::vector<int64_t> order;
    if (a.rows() != a.cols()) {
      const int64_t vectors = full ? square.rows() : side;
      q = ReduceToTriangle(square, with_vectors ? vectors : 0, &order);
      square.conservativeResize(side, side);
      if (wide) square = Adjoint(square);
    }
    const Eigen::JacobiSVD<Matrix<T>, Eigen::NoQRPreconditioner> svd(
        square, with_vectors ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
    s = scale * svd.singularValues();
    if (!with_vectors) return;
    u = svd.matrixU();
    v = svd.matrixV();
    if (a.rows() == a.cols()) return;
    Matrix<T>&longer = wide ? v : u, &shorter = wide ? u : v;
    q.leftCols(side) = p.Times<T>(q.leftCols(side), longer);
    longer = q;
    const Matrix<T> pivoted = shorter;
    for (int64_t i = 0; i < side; ++i) shorter.row(order[i]) = pivoted.row(i);
  }

  Eigen::VectorXd s;
  Matrix<T> u, v;
};

template <typename T>
void Svd(const Problem& p) {
  const Matrix<T> a = p.input<T>(0);
  if (a.size() == 0 || !a.allFinite()) {
    for (int i = 0; i < 3; ++i) {
      if (a.size() == 0) {
        p.output<T>(i).setIdentity();
      } else {
        p.output<T>(i).fill(kNan);
      }
    }
    return;
  }
  const SingularValues<T> svd(p, a, p.k.attr<bool>("compute_uv"), p.k.attr<bool>("full_matrices"));
  std::ranges::copy(svd.s, p.output<T>(0).data());
  if (svd.u.size() == 0) return;
  p.output<T>(1) = svd.u;
  p.output<T>(2) = svd.v;
}

// Reads the lower triangle. The Hessenberg form of a self-adjoint matrix is real and tridiagonal.
template <typename T>
void SelfAdjointEig(const Problem& p) {
  const bool with_vectors = p.k.attr<bool>("compute_v");
  Matrix<T> a = p.input<T>(0);
  for (int64_t j = 0; j < a.cols(); ++j) {
    a(j, j) = std::real(a(j, j));
    for (int64_t i = 0; i < j; ++i) a(i, j) = Eigen::numext::conj(a(j, i));
  }
  const double scale = Normalize(a);
  const Matrix<T> q = ReduceToHessenberg(a);
  Eigen::VectorXd main(a.rows()), beside(a.rows() - 1);
  for (int64_t i = 0; i < a.rows(); ++i) main[i] = std::real(a(i, i));
  for (int64_t i = 1; i < a.rows(); ++i) beside[i - 1] = std::real(a(i, i - 1));
  Eigen::SelfAdjointEigenSolver<Matrix<double>> solver;
  solver.computeFromTridiagonal(main, beside, with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) throw InvalidArgument("the eigenvalues didn't converge; is the matrix finite?");
  for (int64_t i = 0; i < a.rows(); ++i) p.output<T>(0)(i) = scale * solver.eigenvalues()[i];
  if (with_vectors) p.output<T>(1) = p.Times<T>(q, solver.eigenvectors().cast<T>());
}

void EigShape(ShapeContext& c) {
  c.set_output(0, SquareInput(c, 0).WithoutDim(-1));
  c.set_output(1, c.attr<bool>("compute_v") ? SquareInput(c, 0) : PartialShape{0});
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
Matrix<T> ShortestSolution(const Problem& p, const Matrix<T>& a, const Matrix<T>& b) {
  if (!a.allFinite()) return Matrix<T>::Constant(a.cols(), b.cols(), kNan);
  SingularValues<T> svd(p, a, true, false);
  const double epsilon = p.k.output_type(0) == kDTypeOf<T> ? 0x1p-52 : 0x1p-23;
  const double least = svd.s[0] * epsilon * static_cast<double>(svd.s.size());
  for (int64_t i = 0; i < svd.s.size(); ++i) svd.v.col(i) *= svd.s[i] > least ? 1 / svd.s[i] : 0;
  return p.Times(svd.v, p.Times(Adjoint(svd.u), b));
}
template Matrix<double> ShortestSolution(const Problem&, const Matrix<double>&, const Matrix<double>&);
template Matrix<Complex> ShortestSolution(const Problem&, const Matrix<Complex>&, const Matrix<Complex>&);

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
