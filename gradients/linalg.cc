// The gradients of matrix products.
#include "sluice/ops/linalg.h"

#include "gradients/families.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

// Sets both gradients of a product of two operands, either of which may be transposed. With C = A B, they are
// dA = dC B' and dB = A' dC, and the gradient of a transposed operand is the transpose of that.
template <typename Multiply, typename Operand>
void ProductGrad(GradientContext& g, bool transpose_a, bool transpose_b, const Operand& operand,
                 const Multiply& multiply) {
  const Output dc = g.upstream(0);
  if (g.needs(0)) {
    const Output b = operand(1);
    g.set(0, transpose_a ? multiply(0, b, dc, transpose_b, true) : multiply(0, dc, b, false, !transpose_b));
  }
  if (g.needs(1)) {
    const Output a = operand(0);
    g.set(1, transpose_b ? multiply(1, dc, a, true, transpose_a) : multiply(1, a, dc, !transpose_a, false));
  }
}

void MatMulGrad(GradientContext& g) {
  const Scope& s = g.scope();
  ProductGrad(
      g, g.attr<bool>("transpose_a"), g.attr<bool>("transpose_b"),
      [&](int i) { return IsComplex(g.input(i).dtype()) ? s.Apply("Conj", {g.input(i)}) : g.input(i); },
      [&](int, Output x, Output y, bool transpose_x, bool transpose_y) {
        return ops::MatMul(s, x, y, {transpose_x, transpose_y});
      });
}

// Whether the product is sure to have no more matrices than input `i`.
bool KeepsBatch(const GradientContext& g, int i) {
  const PartialShape own = g.input(i).shape().Slice(0, -2), other = g.input(1 - i).shape().Slice(0, -2);
  return g.op().type() == "BatchMatMul" || other.rank() == 0 || (own.IsFullyKnown() && own == other);
}

void BatchMatMulGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const auto as = [&](Output x, DType dtype) { return x.dtype() == dtype ? x : ops::Cast(s, x, dtype); };
  ProductGrad(
      g, g.attr<bool>("adj_x"), g.attr<bool>("adj_y"), [&](int i) { return as(g.input(i), g.output(0).dtype()); },
      [&](int i, Output x, Output y, bool adj_x, bool adj_y) {
        Output gradient = ops::BatchMatMul(s, x, y, {adj_x, adj_y});
        if (!KeepsBatch(g, i)) {
          const Output shape = g.ShapeOf(g.input(i));
          const Output axes = s.Apply("BroadcastGradientArgs", {shape, ops::Shape(s, gradient)});
          gradient = ops::Reshape(s, ops::Sum(s, gradient, axes), shape);
        }
        return as(gradient, g.input(i).dtype());
      });
}

}  // namespace

void RegisterLinalgGradients(GradientRegistry& registry) {
  registry.Add("MatMul", MatMulGrad);
  for (const char* op : {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}) registry.Add(op, BatchMatMulGrad);
}

}  // namespace sluice::internal
