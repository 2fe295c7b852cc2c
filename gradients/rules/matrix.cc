// The gradients of linear algebra. The formulas are those of Giles, "An extended collection of matrix derivative
// results" (2008), and of Seeger and others, "Auto-differentiating linear algebra" (2017). A' is the adjoint of A.
#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "sluice/ops/array.h"
#include "sluice/ops/control.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

using G = GradientContext;

Term In(const G& g, int i) { return {g, g.input(i)}; }
Term Out(const G& g, int i) { return {g, g.output(i)}; }
Term Up(G& g, int i) { return {g, g.upstream(i)}; }

// A B, A' B and A B'.
Term Mul(const Term& a, const Input& b) { return a.Op("BatchMatMulV2", {b}); }
Term AdjMul(const Term& a, const Input& b) { return a.Op("BatchMatMulV2", {b}, {{"adj_x", true}}); }
Term MulAdj(const Term& a, const Input& b) { return a.Op("BatchMatMulV2", {b}, {{"adj_y", true}}); }

Term Adjoint(const Term& a) {
  const Term last = a.Op("Rank") - 1;
  const Output order =
      ops::Concat(a.scope(), {ops::Range(a.scope(), 0, last - 1), ops::Pack(a.scope(), {last, last - 1})}, 0);
  return a.Op("ConjugateTranspose", {order});
}
Term PlusAdjoint(const Term& a) { return a + Adjoint(a); }
Term Lower(const Term& a) { return a.Op("MatrixBandPart", {-1, 0}); }
Term Diagonal(const Term& a) { return a.Op("MatrixDiagPart"); }
Term WithHalfDiagonal(const Term& a) { return a.Op("MatrixSetDiag", {Diagonal(a) * 0.5}); }
Term AsRow(const Term& vector) { return vector.Op("ExpandDims", {-2}); }
Term AsColumn(const Term& vector) { return vector.Op("ExpandDims", {-1}); }

// 1 / x, but 0 at 0, which is where equal eigenvalues leave the gradient undefined.
Term SafeReciprocal(const Term& x) { return x / (x * x + 1e-20); }
// Entry (i, j) is 1 / (values[j] - values[i]), with 0 on the diagonal.
Term InverseGaps(const Term& values) { return SafeReciprocal(AsRow(values) - AsColumn(values)); }

// The first `count` columns of `a`, and the rest.
std::pair<Term, Term> SplitColumns(const G& g, const Term& a, Output count) {
  const std::vector<Output> parts = ops::SplitV(g.scope(), a, ops::Pack(g.scope(), {count, -1}), -1);
  return {{g, parts[0]}, {g, parts[1]}};
}

void InverseGrad(G& g) {
  const Term y = Out(g, 0), dx = -MulAdj(AdjMul(y, Up(g, 0)), y);
  g.set(0, g.attr<bool>("adjoint") ? Adjoint(dx) : dx);
}

void DeterminantGrad(G& g) {
  const Term weight = g.num_outputs() == 1 ? Up(g, 0) * Out(g, 0).Conj() : Up(g, 1);
  g.set(0, AsColumn(AsColumn(weight)) * In(g, 0).Op("MatrixInverse", {}, {{"adjoint", true}}));
}

void CholeskyGrad(G& g) {
  const Term l = Out(g, 0);
  const auto solve = [&](const Term& b) { return l.Op("MatrixTriangularSolve", {b}, {{"adjoint", true}}); };
  g.set(0, PlusAdjoint(solve(Adjoint(solve(Lower(WithHalfDiagonal(AdjMul(l, Up(g, 0)))))))) * 0.5);
}

void SolveGrad(G& g) {
  const bool adjoint = g.attr<bool>("adjoint");
  Attrs attrs = CopyAttrs(g, {"lower"});
  const Term db = In(g, 0).Op(g.type(), {Up(g, 0)}, attrs.Set("adjoint", !adjoint)), x = Out(g, 0);
  Term da = -(adjoint ? MulAdj(x, db) : MulAdj(db, x));
  if (!attrs.Find("lower")) return g.set(0, da), g.set(1, db);
  da = g.attr<bool>("lower") ? Lower(da) : da.Op("MatrixBandPart", {0, -1});
  g.set(0, Unbroadcast(g, da.output(), g.input(0), da.output()));
  g.set(1, Unbroadcast(g, db.output(), g.input(1), db.output()));
}

// The normal equations differ for tall and wide matrices, and only the smaller set is sure to have a solution.
void LeastSquaresGrad(G& g) {
  if (!g.attr<bool>("fast")) return RefuseGradient(g);
  const Term a = In(g, 0), b = In(g, 1), x = Out(g, 0), dx = Up(g, 0), ridge = In(g, 2).As(a.dtype());
  const Term db = Adjoint(a).Op("MatrixSolveLs", {dx, g.input(2)});
  const auto solve = [&](const Term& gram, const Term& rhs) {
    return gram.Op("MatrixSetDiag", {Diagonal(gram) + ridge}).Op("MatrixSolve", {rhs});
  };
  const Output tall = ops::GreaterEqual(g.scope(), SizeAlong(g, g.input(0), -2), SizeAlong(g, g.input(0), -1));
  const ops::Outputs through_gram = ops::Cond(
      g.scope(), tall,
      [&](const Scope&) { return ops::Outputs{MulAdj(b - Mul(a, x), solve(AdjMul(a, a), dx)).output()}; },
      [&](const Scope&) { return ops::Outputs{MulAdj(solve(MulAdj(a, a), b), dx - AdjMul(a, db)).output()}; });
  g.set(0, Term(g, through_gram[0]) - MulAdj(db, x));
  g.set(1, db);
}

// A wide matrix is [X, Y] with X square, so that Q is X's, and R is X's beside Q' Y.
void QrGrad(G& g) {
  const PartialShape shape = g.input(0).shape();
  if (g.attr<bool>("full_matrices") && !(shape.dim(-2).known() && shape.dim(-2).value() <= shape.dim(-1).value())) {
    throw Unimplemented("the extra columns of a full Q are arbitrary, and have no gradient; unset 'full_matrices'");
  }
  const Output side = SizeAlong(g, g.output(0), -1);
  const Term q = Out(g, 0), r = SplitColumns(g, Out(g, 1), side).first, y = SplitColumns(g, In(g, 0), side).second;
  const auto [dr, dv] = SplitColumns(g, Up(g, 1), side);
  const Term dq = Up(g, 0) + MulAdj(y, dv), m = MulAdj(r, dr) - AdjMul(dq, q);
  const Term sum = dq + Mul(q, PlusAdjoint(WithHalfDiagonal(Lower(m))));
  const Term dx = Adjoint(r.Op("MatrixTriangularSolve", {Adjoint(sum)}, {{"lower", false}}));
  g.set(0, ops::Concat(g.scope(), {dx, Mul(q, dv)}, -1));
}

// Only the lower triangle is read, so it takes the upper one's gradient too.
void SelfAdjointEigGrad(G& g) {
  const bool with_vectors = g.attr<bool>("compute_v");
  const Term v(g, with_vectors ? g.output(1) : g.scope().Add("SelfAdjointEigV2", {g.input(0)}).output(1));
  Term middle = Up(g, 0).Op("MatrixDiag");
  if (with_vectors && g.has_upstream(1)) middle = middle + InverseGaps(Out(g, 0)) * AdjMul(v, Up(g, 1));
  g.set(0, WithHalfDiagonal(Lower(PlusAdjoint(MulAdj(Mul(v, middle), v)))));
}

void SvdGrad(G& g) {
  // The singular values are real, though their type may be complex.
  const Term s = Out(g, 0), ds = IsComplex(s.dtype()) ? (Up(g, 0) + Up(g, 0).Conj()) * 0.5 : Up(g, 0);
  if (!g.attr<bool>("compute_uv")) {
    const Operation svd = g.scope().Add("Svd", {g.input(0)});
    return g.set(0, MulAdj(Term(g, svd.output(1)) * AsRow(ds), svd.output(2)));
  }
  // The extra columns of a full factor must stay orthogonal to the others, and move only for that.
  const auto thin = [&](int i) -> std::pair<Term, Term> {
    if (!g.attr<bool>("full_matrices")) return {Out(g, i), Up(g, i)};
    const Output count = SizeAlong(g, g.output(0), -1);
    const auto [kept, extra] = SplitColumns(g, Out(g, i), count);
    const auto [d_kept, d_extra] = SplitColumns(g, Up(g, i), count);
    return {kept, d_kept - Mul(extra, AdjMul(d_extra, kept))};
  };
  const auto [u, du] = thin(1);
  const auto [v, dv] = thin(2);
  const Term gaps = InverseGaps(s * s), over_s = SafeReciprocal(s), u_turn = AdjMul(u, du), v_turn = AdjMul(v, dv);
  const Term phase = (Diagonal(v_turn).Conj() - Diagonal(v_turn)) * over_s * 0.5;
  const Term middle =
      (ds + phase).Op("MatrixDiag") + PlusAdjoint(gaps * u_turn) * AsRow(s) + AsColumn(s) * PlusAdjoint(gaps * v_turn);
  // The longer factor can also move out of its own span. For the other, this would only magnify rounding errors.
  const auto outward = [&](const Term& factor, const Term& gradient, const Term& turn, int axis) {
    const Output longer = ops::Greater(g.scope(), SizeAlong(g, g.input(0), axis), SizeAlong(g, g.output(0), -1));
    return ((gradient - Mul(factor, turn)) * AsRow(over_s)).Where(longer);
  };
  g.set(0, MulAdj(Mul(u, middle) + outward(u, du, u_turn, -2), v) + MulAdj(u, outward(v, dv, v_turn, -1)));
}

// Solves R' X + X R' = dR for X, as one system with an unknown for each entry.
void SquareRootGrad(G& g) {
  const Scope& s = g.scope();
  const Term root = Adjoint(Out(g, 0)), side(g, SizeAlong(g, g.input(0), -1)), count = side * side;
  const Output ones = ops::Ones(s, ops::Pack(s, {side}), root.dtype()), shape = g.ShapeOf(g.input(0));
  const Term system = root.Op("Einsum", {ones}, {{"equation", "...ik,j->...ijkj"}}) +
                      root.Op("Einsum", {ones}, {{"equation", "...lj,i->...ijil"}});
  const Output batch = ops::Prod(s, ops::StridedSlice(s, shape, {0}, {-2}, {1}), 0);
  const Term rhs = Up(g, 0).Op("Reshape", {ops::Pack(s, {batch, count, 1})});
  g.set(0, system.Op("Reshape", {ops::Pack(s, {batch, count, count})}).Op("MatrixSolve", {rhs}).Op("Reshape", {shape}));
}

// The upper, main and lower diagonals of a tridiagonal matrix, each a matrix of one row.
struct Tridiagonal {
  Tridiagonal Adjoint() const {
    return {lower.Op("Roll", {-1, -1}).Conj(), main.Conj(), upper.Op("Roll", {1, -1}).Conj()};
  }
  Term Times(const Input& x) const { return upper.Op("TridiagonalMatMul", {main, lower, x}); }
  Output Packed() const { return ops::Concat(main.scope(), {upper, main, lower}, -2); }
  // Those diagonals of A B'. A product with one diagonal of ones shifts the rows of B.
  Tridiagonal OfProduct(const Term& a, const Term& b) const {
    const Term one = main.Op("OnesLike"), zero = main.Op("ZerosLike");
    const auto dots = [&](const Term& rows) { return AsRow((a * rows.Conj()).Op("Sum", {-1})); };
    return {dots(Tridiagonal{one, zero, zero}.Times(b)), dots(b), dots(Tridiagonal{zero, zero, one}.Times(b))};
  }

  Term upper, main, lower;
};

void TridiagonalMatMulGrad(G& g) {
  const Tridiagonal a{In(g, 0), In(g, 1), In(g, 2)}, da = a.OfProduct(Up(g, 0), In(g, 3));
  g.set(0, da.upper);
  g.set(1, da.main);
  g.set(2, da.lower);
  g.set(3, a.Adjoint().Times(Up(g, 0)));
}

void TridiagonalSolveGrad(G& g) {
  const std::vector<Output> rows = ops::Split(g.scope(), -2, g.input(0), 3);
  const Tridiagonal a{{g, rows[0]}, {g, rows[1]}, {g, rows[2]}};
  const Term db = Term(g, a.Adjoint().Packed()).Op("TridiagonalSolve", {Up(g, 0)}, CopyAttrs(g, {"partial_pivoting"}));
  g.set(0, a.OfProduct(-db, Out(g, 0)).Packed());
  g.set(1, db);
}

}  // namespace

void RegisterMatrixGradients(GradientRegistry& registry) {
  registry.Add("MatrixInverse", InverseGrad);
  for (const char* op : {"MatrixDeterminant", "LogMatrixDeterminant"}) registry.Add(op, DeterminantGrad);
  registry.Add("Cholesky", CholeskyGrad);
  for (const char* op : {"MatrixSolve", "MatrixTriangularSolve"}) registry.Add(op, SolveGrad);
  registry.Add("MatrixSolveLs", LeastSquaresGrad);
  registry.Add("Qr", QrGrad);
  registry.Add("SelfAdjointEigV2", SelfAdjointEigGrad);
  registry.Add("Svd", SvdGrad);
  registry.Add("MatrixSquareRoot", SquareRootGrad);
  registry.Add("TridiagonalMatMul", TridiagonalMatMulGrad);
  registry.Add("TridiagonalSolve", TridiagonalSolveGrad);
  for (const char* op : {"Lu", "MatrixLogarithm"}) registry.Add(op, RefuseGradient);
}

}  // namespace sluice::internal
