// Decompositions into orthogonal factors.
#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

template <typename T>
using Reals = std::vector<typename Matrix<T>::RealScalar>;

template <typename T>
void Qr(const Problem& p) {
  const auto a = p.input<T>(0);
  auto q = p.output<T>(0);
  if (a.size() == 0) return void(q.setIdentity());
  BestOrthogonal<T>().qr(a.data(), a.rows(), a.cols(), q.cols(), q.data(), p.output<T>(1).data());
}

template <typename T>
void Svd(const Problem& p) {
  const auto a = p.input<T>(0);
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
  const bool with_vectors = p.k.attr<bool>("compute_uv");
  Reals<T> values(p.output<T>(0).size());
  BestOrthogonal<T>().svd(a.data(), a.rows(), a.cols(), p.k.attr<bool>("full_matrices"), values.data(),
                          with_vectors ? p.output<T>(1).data() : nullptr, p.output<T>(2).data());
  std::ranges::copy(values, p.output<T>(0).data());
}

template <typename T>
void SelfAdjointEig(const Problem& p) {
  const auto a = p.input<T>(0);
  Reals<T> values(a.rows());
  T* vectors = p.k.attr<bool>("compute_v") ? p.output<T>(1).data() : nullptr;
  if (!BestOrthogonal<T>().self_adjoint_eig(a.data(), a.rows(), values.data(), vectors))
    throw InvalidArgument("the eigenvalues didn't converge; is the matrix finite?");
  std::ranges::copy(values, p.output<T>(0).data());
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
  const int64_t side = std::min(a.rows(), a.cols());
  Matrix<T> u(a.rows(), side), v(a.cols(), side);
  Reals<T> s(side);
  BestOrthogonal<T>().svd(a.data(), a.rows(), a.cols(), /*full=*/false, s.data(), u.data(), v.data());
  const bool is_double = p.k.output_type(0) == DType::kDouble || p.k.output_type(0) == DType::kComplex128;
  const double least = s[0] * (is_double ? 0x1p-52 : 0x1p-23) * static_cast<double>(side);
  for (int64_t i = 0; i < side; ++i) v.col(i) *= s[i] > least ? 1 / s[i] : 0;
  return p.Times(v, p.Times(Adjoint(u), b));
}
template Matrix<float> ShortestSolution(const Problem&, const Matrix<float>&, const Matrix<float>&);
template Matrix<double> ShortestSolution(const Problem&, const Matrix<double>&, const Matrix<double>&);
template Matrix<Complex> ShortestSolution(const Problem&, const Matrix<Complex>&, const Matrix<Complex>&);

void RegisterFactorOps(OpRegistry& registry) {
  constexpr std::string_view kFull = "full_matrices: bool = false";
  Define(registry, "Qr", {"input: T"}, {"q: T", "r: T"}, {kMatrixTypes, kFull})
      .Shape(QrShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Qr)); });
  Define(registry, "Svd", {"input: T"}, {"s: T", "u: T", "v: T"}, {kMatrixTypes, kFull, "compute_uv: bool = true"})
      .Shape(SvdShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Svd)); });
  Define(registry, "SelfAdjointEigV2", {"input: T"}, {"e: T", "v: T"}, {kMatrixTypes, "compute_v: bool = true"})
      .Shape(EigShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(SelfAdjointEig)); });
}

}  // namespace sluice::internal
