// The gradients of matrix products.
#include "sluice/ops/linalg.h"

#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "ops/linalg/equation.h"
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
      [&](int i) { return Term(g, g.input(i)).Conj().As(g.output(0).dtype()).output(); },
      [&](int i, Output x, Output y, bool transpose_x, bool transpose_y) {
        return Term(g, ops::MatMul(s, x, y, {transpose_x, transpose_y})).As(g.input(i).dtype());
      });
}

// Whether the product is sure to have no more matrices than input `i`.
bool KeepsBatch(const GradientContext& g, int i) {
  const PartialShape own = g.input(i).shape().Slice(0, -2), other = g.input(1 - i).shape().Slice(0, -2);
  return g.type() == "BatchMatMul" || other.rank() == 0 || (own.IsFullyKnown() && own == other);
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
          const auto batch_of = [&](Output sizes) { return ops::StridedSlice(s, sizes, {0}, {-2}, {1}); };
          const Output axes = s.Apply("BroadcastGradientArgs", {batch_of(shape), batch_of(g.ShapeOf(g.output(0)))});
          gradient = ops::Reshape(s, ops::Sum(s, gradient, axes), shape);
        }
        return as(gradient, g.input(i).dtype());
      });
}

bool Has(const std::string& term, char label) { return term.find(label) != std::string::npos; }

// Gives the `count` axes of each ellipsis labels of their own, since only labelled axes can be summed over.
void NameEllipses(Equation& equation, int count) {
  std::string names;
  for (char label = 'A'; label <= 'z' && std::ssize(names) < count; ++label) {
    if (std::isalpha(label) && !Has(equation.ToString(), label)) names += label;
  }
  if (std::ssize(names) < count) return;
  for (std::string* term : {&equation.inputs[0], &equation.inputs.back(), &equation.output}) {
    if (Has(*term, Equation::kEllipsis)) term->replace(term->find(Equation::kEllipsis), 1, names);
  }
}

// Sums `gradient`, whose term is `term`, over the axes of its ellipsis along which `x` was stretched. `x` may lack the
// ellipsis, which then comes first in `term`.
Term SumEllipsis(const GradientContext& g, const Term& gradient, const std::string& term, Output x,
                 const std::string& x_term) {
  const Scope& s = g.scope();
  const auto unnamed = [&](Output shape, const std::string& labels) {
    const auto before = static_cast<int64_t>(labels.find(Equation::kEllipsis));
    const Output size = ops::Sub(s, ops::Size(s, shape), std::ssize(labels) - 1);
    return ops::Slice(s, shape, {before}, ops::Pack(s, {size}));
  };
  const Output shape = ops::Shape(s, gradient), all = unnamed(shape, term);
  const auto first = static_cast<int64_t>(term.find(Equation::kEllipsis));
  if (!Has(x_term, Equation::kEllipsis)) return gradient.Op("Sum", {ops::Range(s, 0, ops::Size(s, all))});
  const Output own = unnamed(g.ShapeOf(x), x_term),
               axes = ops::Add(s, s.Apply("BroadcastGradientArgs", {own, all}), first);
  const Output after = ops::Slice(s, shape, ops::Pack(s, {ops::Add(s, ops::Size(s, all), first)}), {-1});
  return gradient.Op("Sum", {axes})
      .Op("Reshape", {ops::Concat(s, {ops::Slice(s, shape, {0}, {first}), own, after}, 0)});
}

// An operand's gradient is the same sum with the operand and the output changing places.
Term EinsumGradient(GradientContext& g, int i) {
  Equation equation = Equation::Parse(g.attr<std::string>("equation"), g.num_inputs());
  const auto is_open = [&](int input) { return Has(equation.inputs[input], Equation::kEllipsis); };
  const bool binary = g.num_inputs() == 2;
  const int rank = g.output(0).shape().rank();
  if (binary && !is_open(i) && Has(equation.output, Equation::kEllipsis) && rank >= 0) {
    NameEllipses(equation, rank + 1 - static_cast<int>(equation.output.size()));
  }
  const bool stretched = binary && is_open(1 - i) && Has(equation.output, Equation::kEllipsis);
  const std::string own = equation.inputs[i];

  // Labels that only this operand has were summed over, so its gradient is the same all along them.
  Equation back{{equation.output}, own};
  if (binary) back.inputs.push_back(equation.inputs[1 - i]);
  std::erase_if(back.output, [&](char label) { return !Has(back.inputs[0] + back.inputs.back(), label); });
  const std::string shared = back.output;
  if (stretched && !is_open(i)) back.output.insert(0, 1, Equation::kEllipsis);
  const InputList other = binary ? InputList{Term(g, g.input(1 - i)).Conj()} : InputList();
  Term gradient = Term(g, g.upstream(0)).Op("Einsum", other, {{"equation", back.ToString()}});
  if (stretched) gradient = SumEllipsis(g, gradient, back.output, g.input(i), own);
  if (shared == own) return gradient;
  const Output ones = ops::Ones(g.scope(), g.ShapeOf(g.input(i)), gradient.dtype());
  return gradient.Op("Einsum", {ones}, {{"equation", Equation{{shared, own}, own}.ToString()}});
}

void EinsumGrad(GradientContext& g) {
  for (int i = 0; i < g.num_inputs(); ++i) {
    if (g.needs(i)) g.set(i, EinsumGradient(g, i));
  }
}

// A triple product survives rotation: dy . (a x b) = a . (b x dy) = b . (dy x a).
void CrossGrad(GradientContext& g) {
  if (g.needs(0)) g.set(0, ops::Cross(g.scope(), g.input(1), g.upstream(0)));
  if (g.needs(1)) g.set(1, ops::Cross(g.scope(), g.upstream(0), g.input(0)));
}

}  // namespace

void RegisterLinalgGradients(GradientRegistry& registry) {
  for (const char* op : {"MatMul", "SparseMatMul"}) registry.Add(op, MatMulGrad);
  for (const char* op : {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}) registry.Add(op, BatchMatMulGrad);
  registry.Add("Einsum", EinsumGrad);
  registry.Add("Cross", CrossGrad);
  registry.Add("NearestNeighbors", RefuseGradient);
  RegisterMatrixGradients(registry);
}

}  // namespace sluice::internal
