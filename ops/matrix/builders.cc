#include "ops/common/results.h"
#include "sluice/ops/linalg.h"

namespace sluice::ops {

using internal::Results;

Output Einsum(const Scope& s, std::string_view equation, const InputList& operands) {
  return s.Apply("Einsum", operands, {{"equation", equation}});
}
Output Cross(const Scope& s, const Input& a, const Input& b) { return s.Apply("Cross", {a, b}); }
Output MatrixInverse(const Scope& s, const Input& a) { return s.Apply("MatrixInverse", {a}); }
Output MatrixSolve(const Scope& s, const Input& a, const Input& b) { return s.Apply("MatrixSolve", {a, b}); }
Output MatrixTriangularSolve(const Scope& s, const Input& a, const Input& b, bool lower) {
  return s.Apply("MatrixTriangularSolve", {a, b}, {{"lower", lower}});
}
Output MatrixSolveLs(const Scope& s, const Input& a, const Input& b, const Input& l2) {
  return s.Apply("MatrixSolveLs", {a, b, l2});
}
Output TridiagonalSolve(const Scope& s, const Input& diagonals, const Input& b) {
  return s.Apply("TridiagonalSolve", {diagonals, b});
}
Output MatrixDeterminant(const Scope& s, const Input& a) { return s.Apply("MatrixDeterminant", {a}); }
Output MatrixSquareRoot(const Scope& s, const Input& a) { return s.Apply("MatrixSquareRoot", {a}); }
Output Cholesky(const Scope& s, const Input& a) { return s.Apply("Cholesky", {a}); }
LogDeterminantResult LogMatrixDeterminant(const Scope& s, const Input& a) {
  return Results<LogDeterminantResult>(s.Add("LogMatrixDeterminant", {a}));
}
LuResult Lu(const Scope& s, const Input& a) { return Results<LuResult>(s.Add("Lu", {a})); }
QrResult Qr(const Scope& s, const Input& a, bool full) {
  return Results<QrResult>(s.Add("Qr", {a}, {{"full_matrices", full}}));
}
SvdResult Svd(const Scope& s, const Input& a, bool full) {
  return Results<SvdResult>(s.Add("Svd", {a}, {{"full_matrices", full}}));
}
EigResult SelfAdjointEig(const Scope& s, const Input& a) { return Results<EigResult>(s.Add("SelfAdjointEigV2", {a})); }

}  // namespace sluice::ops
