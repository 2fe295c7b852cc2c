// Matrix products and linear algebra.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

// The product of two matrices.
Output MatMul(const Scope& s, const Input& a, const Input& b, const MatMulOptions& options = {});

// An adjoint is the transpose of each matrix, conjugated if it is complex.
struct BatchMatMulOptions {
  bool adj_x = false;
  bool adj_y = false;
};

// The products of the matrices in the last two axes. The other axes broadcast.
Output BatchMatMul(const Scope& s, const Input& x, const Input& y, const BatchMatMulOptions& options = {});

// A sum of products of one or two operands, such as "bqd,bkd->bqk". A "..." stands for axes that broadcast.
Output Einsum(const Scope& s, std::string_view equation, const InputList& operands);
// Of the 3-vectors along the last axis.
Output Cross(const Scope& s, const Input& a, const Input& b);

// The rest work on each matrix in the last two axes, and compute in double precision.

// The first two fail the run if a matrix is singular.
Output MatrixInverse(const Scope& s, const Input& a);
Output MatrixSolve(const Scope& s, const Input& a, const Input& b);
// Reads only one triangle of `a`.
Output MatrixTriangularSolve(const Scope& s, const Input& a, const Input& b, bool lower = true);
// The x that minimises |a x - b|² + l2 |x|². Without `l2`, `a` must have full rank.
Output MatrixSolveLs(const Scope& s, const Input& a, const Input& b, const Input& l2 = 0.0);
// `diagonals` is [..., 3, n]: the upper, the main and the lower one, with entry i of each from row i.
Output TridiagonalSolve(const Scope& s, const Input& diagonals, const Input& b);
Output MatrixDeterminant(const Scope& s, const Input& a);
Output MatrixSquareRoot(const Scope& s, const Input& a);
// The lower factor, from the lower triangle. It is NaN if `a` isn't positive definite.
Output Cholesky(const Scope& s, const Input& a);

struct LogDeterminantResult {
  Output sign, log_abs;
};
struct LuResult {
  Output lu;    // U, and below the diagonal L, whose own diagonal is ones.
  Output rows;  // The order of a's rows in L U.
};
struct QrResult {
  Output q, r;
};
struct SvdResult {
  Output s, u, v;  // a = u diag(s) v', with the largest singular value first.
};
struct EigResult {
  Output values, vectors;  // Each column is a vector.
};

LogDeterminantResult LogMatrixDeterminant(const Scope& s, const Input& a);
LuResult Lu(const Scope& s, const Input& a);
// The orthogonal factors are square if `full`, and otherwise have as many columns as a's shorter side.
QrResult Qr(const Scope& s, const Input& a, bool full = false);
SvdResult Svd(const Scope& s, const Input& a, bool full = false);
// From the lower triangle, with the smallest value first.
EigResult SelfAdjointEig(const Scope& s, const Input& a);

}  // namespace sluice::ops
