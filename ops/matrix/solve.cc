// Linear systems, and what else follows from triangular factors.
#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

// The first input, or its adjoint if the op asks for that.
template <typename T>
Matrix<T> Coefficients(const Problem& p) {
  if (p.k.attrs().GetOr<bool>("adjoint", false)) return p.input<T>(0).adjoint();
  return p.input<T>(0);
}

// Threads take the columns of `x` in strips, each of which they copy.
template <typename T>
void SolveTriangle(const Problem& p, const T* a, Triangle triangle, Eigen::Map<Matrix<T>> x) {
  constexpr int64_t kStrip = 24;
  const auto solve = BestTriangular<T>().solve;
  if (x.cols() < 2 * kStrip) return solve(a, x.rows(), triangle, x.data(), x.cols());
  p.k.pool().ParallelFor(x.cols() / kStrip, x.rows() * x.rows() * kStrip / 8, [&](int64_t begin, int64_t end) {
    auto part = x.middleCols(begin * kStrip, (end == x.cols() / kStrip ? x.cols() : end * kStrip) - begin * kStrip);
    Matrix<T> copy = part;
    solve(a, x.rows(), triangle, copy.data(), copy.cols());
    part = copy;
  });
}

template <typename T>
struct LuFactors {
  explicit LuFactors(Matrix<T> a)
      : both(std::move(a)),
        places(both.rows()),
        sign(BestTriangular<T>().lu(both.data(), both.rows(), places.data())) {}

  // As in TensorFlow, only a pivot that is exactly 0, or NaN, counts as singular.
  void CheckInvertible() const {
    for (const T pivot : both.diagonal()) {
      if (!(std::abs(pivot) > 0)) throw InvalidArgument("the matrix is not invertible");
    }
  }

  Matrix<T> both;
  std::vector<int> places;
  int sign;
};

// With no second input, it gives the inverse.
template <typename T>
void Solve(const Problem& p) {
  const LuFactors<T> factors(Coefficients<T>(p));
  factors.CheckInvertible();
  auto x = p.output<T>(0);
  if (p.k.num_inputs() == 1) x.setZero();
  for (int64_t row = 0; row < x.rows(); ++row) {
    if (p.k.num_inputs() == 1) {
      x(factors.places[row], row) = 1;
    } else {
      x.row(factors.places[row]) = p.input<T>(1).row(row);
    }
  }
  SolveTriangle(p, factors.both.data(), Triangle::kLowerWithOnes, x);
  SolveTriangle(p, factors.both.data(), Triangle::kUpper, x);
}

template <typename T>
void Lu(const Problem& p) {
  const LuFactors<T> factors(p.input<T>(0));
  factors.CheckInvertible();
  p.output<T>(0) = factors.both;
  for (int row = 0; row < factors.both.rows(); ++row) p.output<T>(1)(0, factors.places[row]) = row;
}

// With two outputs, they are the sign and the logarithm of the magnitude.
template <typename T>
void Determinant(const Problem& p) {
  using Wide = std::conditional_t<std::is_same_v<T, float>, double, T>;
  Wide sign = 1;
  double log = 0;
  if (p.input<T>(0).size() > 0) {
    const LuFactors<T> factors(p.input<T>(0));
    sign = factors.sign;
    for (const Wide pivot : factors.both.diagonal()) {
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
  auto lower = p.output<T>(0);
  lower = p.input<T>(0);
  if (!BestTriangular<T>().cholesky(lower.data(), lower.rows())) lower.fill(kNan);
  for (int64_t i = 0; i < lower.rows(); ++i) lower.row(i).tail(lower.cols() - 1 - i).setZero();
}

template <typename T>
void TriangularSolve(const Problem& p) {
  const bool adjoint = p.k.attr<bool>("adjoint");
  const Matrix<T> turned = adjoint ? Coefficients<T>(p) : Matrix<T>();
  p.output<T>(0) = p.input<T>(1);
  SolveTriangle(p, adjoint ? turned.data() : p.input<T>(0).data(),
                p.k.attr<bool>("lower") != adjoint ? Triangle::kLower : Triangle::kUpper, p.output<T>(0));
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
  gram.diagonal().array() += static_cast<T>(regularizer);
  if (!BestTriangular<T>().cholesky(gram.data(), gram.rows()))
    throw InvalidArgument("the matrix is rank deficient; raise 'l2_regularizer', or set 'fast' to false");
  Matrix<T> x = tall ? p.Times(adjoint, b) : b;
  SolveTriangle<T>(p, gram.data(), Triangle::kLower, {x.data(), x.rows(), x.cols()});
  SolveTriangle<T>(p, Adjoint(gram).data(), Triangle::kUpper, {x.data(), x.rows(), x.cols()});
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
  const KernelFn solve = [](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Solve)); };
  const KernelFn determinant = [](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Determinant)); };
  Define(registry, "MatrixInverse", {"input: T"}, {"output: T"}, {kMatrixTypes, kAdjoint})
      .Shape(SquareShape)
      .Cpu(solve);
  Define(registry, "MatrixSolve", {"matrix: T", "rhs: T"}, {"output: T"}, {kMatrixTypes, kAdjoint})
      .Shape(SolveShape<true>)
      .Cpu(solve);
  registry.DefineLike("MatrixTriangularSolve", "MatrixSolve")
      .Attr("lower: bool = true")
      .Shape(SolveShape<true, true>)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(TriangularSolve)); });
  Define(registry, "MatrixSolveLs", {"matrix: T", "rhs: T", "l2_regularizer: double"}, {"output: T"},
         {kMatrixTypes, "fast: bool = true"})
      .Shape(SolveShape<false>)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(LeastSquares)); });
  Define(registry, "MatrixDeterminant", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(DeterminantShape)
      .Cpu(determinant);
  Define(registry, "LogMatrixDeterminant", {"input: T"}, {"sign: T", "log_abs_determinant: T"}, {kMatrixTypes})
      .Shape(DeterminantShape)
      .Cpu(determinant);
  Define(registry, "Lu", {"input: T"}, {"lu: T", "p: output_idx_type"},
         {kMatrixTypes, "output_idx_type: {int32, int64} = int32"})
      .Shape(LuShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Lu)); });
  Define(registry, "Cholesky", {"input: T"}, {"output: T"}, {kMatrixTypes})
      .Shape(SquareShape)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Cholesky)); });
}

}  // namespace sluice::internal
