// Reductions and scans, and the list of the other math gradients.
#include "sluice/ops/math.h"
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "ops/math/reduce.h"
#include "sluice/ops/array.h"

namespace sluice::internal {
namespace {

// The reduced axes, as an int32 vector with none negative.
Output AxesOf(const GradientContext& g, Output rank) {
  return Term(g, g.input(1)).As(DType::kInt32).Op("Reshape", {Dims{-1}}).Op("FloorMod", {rank}).output();
}

// `y`, shaped as the reduction's output, made ready to broadcast with its input.
Term Aligned(const GradientContext& g, const Term& y) {
  if (g.attr<bool>("keep_dims") || g.output(0).shape().rank() == 0) return y;
  const Scope& s = g.scope();
  const PartialShape& x = g.input(0).shape();
  if (const Tensor* axes = g.input(1).constant(); axes && x.has_rank()) {
    const Dims reduced = ReducedAxes(axes->ToInts(), x.rank());
    int leading = 0;  // Broadcasting supplies these.
    while (leading < x.rank() && reduced[leading]) ++leading;
    Term aligned = y;
    for (int axis = leading; axis < x.rank(); ++axis) {
      if (reduced[axis]) aligned = aligned.Op("ExpandDims", {axis - leading});
    }
    return aligned;
  }
  const Output shape = g.ShapeOf(g.input(0)), rank = ops::Size(s, shape), axes = AxesOf(g, rank);
  return y.Op("Reshape", {ops::DynamicStitch(s, {ops::Range(s, 0, rank), axes}, {shape, ops::OnesLike(s, axes)})});
}

void Spread(GradientContext& g, const Term& dy) { g.set(0, Aligned(g, dy).Op("BroadcastTo", {g.ShapeOf(g.input(0))})); }

void SumGrad(GradientContext& g) { Spread(g, Term(g, g.upstream(0))); }

void MeanGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Term dy(g, g.upstream(0));
  const PartialShape& x = g.input(0).shape();
  Dim count;
  if (const Tensor* axes = g.input(1).constant(); axes && x.has_rank()) {
    const Dims reduced = ReducedAxes(axes->ToInts(), x.rank());
    count = 1;
    for (int axis = 0; axis < x.rank(); ++axis) count = count * (reduced[axis] ? x.dim(axis) : 1);
  }
  if (count.known()) return Spread(g, dy / count.value());
  const Output all = ops::Prod(s, ops::Cast(s, g.ShapeOf(g.input(0)), DType::kInt64));
  Spread(g, dy / Term(g, ops::FloorDiv(s, all, ops::Maximum(s, ops::Size(s, dy, DType::kInt64), 1))).As(dy.dtype()));
}

// Ties share the gradient.
void ExtremeGrad(GradientContext& g) {
  const Term x(g, g.input(0)), y(g, g.output(0)), dy(g, g.upstream(0));
  const Term chosen = x.Op("Equal", {Aligned(g, y)}).As(x.dtype());
  g.set(0, chosen * Aligned(g, dy / ops::Sum(g.scope(), chosen, g.input(1), {.keep_dims = g.attr<bool>("keep_dims")})));
}

// The product of the others is that of those before times that of those after, which holds at zeros too.
void ProdGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output shape = g.ShapeOf(g.input(0)), rank = ops::Size(s, shape), reduced = AxesOf(g, rank);
  const Output kept = s.Apply("ListDiff", {ops::Range(s, 0, rank), reduced}),
               order = ops::Concat(s, {reduced, kept}, 0);
  const auto count = [&](Output axes) { return ops::Prod(s, ops::Gather(s, shape, axes), 0); };
  const Output columns =
      ops::Reshape(s, ops::Transpose(s, g.input(0), order), ops::Pack(s, {count(reduced), count(kept)}));
  const Term before(g, ops::Cumprod(s, columns, 0, {.exclusive = true}));
  const Term others = (before * ops::Cumprod(s, columns, 0, {.exclusive = true, .reverse = true}))
                          .Op("Reshape", {ops::Gather(s, shape, order)})
                          .Op("Transpose", {ops::InvertPermutation(s, order)});
  g.set(0, (others.Conj() * Aligned(g, Term(g, g.upstream(0)))).Op("Reshape", {shape}));
}

void EuclideanNormGrad(GradientContext& g) {
  g.set(0, Term(g, g.input(0)) * Aligned(g, Term(g, g.upstream(0)) / g.output(0)));
}

// Ties share the gradient.
void NthElementGrad(GradientContext& g) {
  const Term x(g, g.input(0)), chosen = x.Op("Equal", {ops::ExpandDims(g.scope(), g.output(0), -1)}).As(x.dtype());
  g.set(0, chosen * (Term(g, g.upstream(0)) / chosen.Op("Sum", {-1})).Op("ExpandDims", {-1}));
}

Term SumBackwards(const GradientContext& g, const Input& x) {
  return {g, ops::Cumsum(g.scope(), x, g.input(1),
                         {.exclusive = g.attr<bool>("exclusive"), .reverse = !g.attr<bool>("reverse")})};
}

void CumsumGrad(GradientContext& g) { g.set(0, SumBackwards(g, g.upstream(0))); }

// Dividing each product by x fails at zeros. Only the first zero of a line has a gradient: that with a 1 in its place.
void CumprodGrad(GradientContext& g) {
  RequireReal(g);
  const Scope& s = g.scope();
  const Term x(g, g.input(0)), dy(g, g.upstream(0)), is_zero = x.Op("Equal", {0});
  const bool reverse = g.attr<bool>("reverse");
  const Output zeros_so_far = ops::Cumsum(s, is_zero.As(DType::kInt32), g.input(1), {.reverse = reverse});
  const Term is_first = is_zero.Op("LogicalAnd", {ops::Equal(s, zeros_so_far, 1)});
  const Output without = ops::Cumprod(s, ops::Select(s, is_first, 1, x), g.input(1),
                                      {.exclusive = g.attr<bool>("exclusive"), .reverse = reverse});
  g.set(0, ops::Select(s, is_first, SumBackwards(g, dy * without),
                       ops::DivNoNan(s, SumBackwards(g, dy * g.output(0)), x)));
}

}  // namespace

void RegisterMathGradients(GradientRegistry& registry) {
  RegisterElementwiseGradients(registry);
  RegisterSegmentGradients(registry);
  registry.Add("Sum", SumGrad);
  registry.Add("Mean", MeanGrad);
  registry.Add("Max", ExtremeGrad);
  registry.Add("Min", ExtremeGrad);
  registry.Add("Prod", ProdGrad);
  registry.Add("EuclideanNorm", EuclideanNormGrad);
  registry.Add("NthElement", NthElementGrad);
  for (const char* op : {"Bincount", "DenseBincount"}) registry.Add(op, RefuseGradient);
  registry.Add("Cumsum", CumsumGrad);
  registry.Add("Cumprod", CumprodGrad);
  registry.NoGradient({"All", "Any", "ArgMax", "ArgMin", "Range", "LinSpace", "HistogramFixedWidth", "Bucketize",
                       "LowerBound", "UpperBound"});
}

}  // namespace sluice::internal
