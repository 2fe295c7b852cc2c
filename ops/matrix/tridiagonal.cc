// Tridiagonal matrices, given as their three diagonals. Entry i of each lies in row i, so the last of the upper one and
// the first of the lower one are ignored.
#include "ops/common/schema.h"
#include "ops/matrix/problem.h"

namespace sluice::internal {
namespace {

// The diagonals are the inputs before the last, `count` to each.
template <int kCount>
void TridiagonalShape(ShapeContext& c) {
  const PartialShape rhs = c.WithRankAtLeast(c.input(c.num_inputs() - 1), 2);
  const PartialShape wanted = rhs.WithDim(-1, rhs.dim(-2)).WithDim(-2, kCount);
  for (int i = 0; i + 1 < c.num_inputs(); ++i) {
    if (!c.input(i).CouldBe(wanted))
      throw InvalidArgument("the diagonals must have shape ", wanted, ", but have ", c.input(i));
  }
  c.set_output(0, rhs);
}

template <typename T>
void Multiply(const Problem& p) {
  const auto upper = p.input<T>(0), main = p.input<T>(1), lower = p.input<T>(2), x = p.input<T>(3);
  auto y = p.output<T>(0);
  for (int64_t i = 0; i < x.rows(); ++i) {
    for (int64_t j = 0; j < x.cols(); ++j) {
      y(i, j) = main(i) * x(i, j);
      if (i > 0) y(i, j) += lower(i) * x(i - 1, j);
      if (i + 1 < x.rows()) y(i, j) += upper(i) * x(i + 1, j);
    }
  }
}

// Gaussian elimination. Exchanging rows adds a second upper diagonal. A singular matrix gives NaN, as in TensorFlow 2.
template <typename T>
void Solve(const Problem& p) {
  const auto diagonals = p.input<T>(0);
  const int64_t size = diagonals.cols();
  const bool pivots = p.k.attr<bool>("partial_pivoting");
  auto x = p.output<T>(0);
  x = p.input<T>(1);
  const auto subtract = [&](int64_t row, T factor, int64_t other) {
    for (int64_t j = 0; j < x.cols(); ++j) x(row, j) -= factor * x(other, j);
  };
  using Row = std::array<T, 3>;
  const auto above = [&](int64_t i) { return i + 1 < size ? diagonals(0, i) : T(0); };
  std::vector<Row> rows(size);  // Of the upper factor, each from the main diagonal on.
  rows[0] = {diagonals(1, 0), above(0), 0};
  for (int64_t i = 0; i + 1 < size; ++i) {
    Row next = {diagonals(2, i + 1), diagonals(1, i + 1), above(i + 1)};
    if (pivots && std::abs(next[0]) > std::abs(rows[i][0])) {
      std::swap(rows[i], next);
      std::swap_ranges(&x(i, 0), &x(i + 1, 0), &x(i + 1, 0));
    }
    const T factor = next[0] / rows[i][0];
    rows[i + 1] = {next[1] - factor * rows[i][1], next[2] - factor * rows[i][2], 0};
    subtract(i + 1, factor, i);
  }
  for (int64_t i = size - 1; i >= 0; --i) {
    if (rows[i][0] == T(0)) return x.fill(kNan);
    for (int64_t j = 1; j < 3 && i + j < size; ++j) subtract(i, rows[i][j], i + j);
    for (int64_t j = 0; j < x.cols(); ++j) x(i, j) /= rows[i][0];
  }
}

void SolveCpu(KernelContext& k) {
  if (k.attr<bool>("perturb_singular")) throw Unimplemented("'perturb_singular' isn't supported");
  SolveEach(k, SLUICE_SOLVERS(Solve));
}

}  // namespace

void RegisterTridiagonalOps(OpRegistry& registry) {
  Define(registry, "TridiagonalMatMul", {"superdiag: T", "maindiag: T", "subdiag: T", "rhs: T"}, {"output: T"},
         {kMatrixTypes})
      .Shape(TridiagonalShape<1>)
      .Cpu([](KernelContext& k) { SolveEach(k, SLUICE_SOLVERS(Multiply)); });
  Define(registry, "TridiagonalSolve", {"diagonals: T", "rhs: T"}, {"output: T"},
         {kMatrixTypes, "partial_pivoting: bool = true", "perturb_singular: bool = false"})
      .Shape(TridiagonalShape<3>)
      .Cpu(SolveCpu);
}

}  // namespace sluice::internal
