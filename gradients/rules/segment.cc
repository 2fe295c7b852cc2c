#include <algorithm>

#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

bool IsUnsorted(const GradientContext& g) { return g.type().starts_with("Unsorted"); }

// `reduction` is "Sum" or "Prod", over the segments of the op.
Term Reduced(const GradientContext& g, std::string_view reduction, const Term& data) {
  if (IsUnsorted(g)) return data.Op(StrCat("UnsortedSegment", reduction), {g.input(1), g.input(2)});
  return data.Op(StrCat("Segment", reduction), {g.input(1)});
}

// For each row of the data, its segment's row of `values`, or zeros if a negative id left it out.
Term Spread(const GradientContext& g, const Term& values) {
  const Scope& s = g.scope();
  const Tensor* known = g.input(1).constant();
  if (!IsUnsorted(g) || (known && std::ranges::none_of(known->ToInts(), [](int64_t id) { return id < 0; }))) {
    return {g, ops::Gather(s, values, g.input(1))};
  }
  const Output row_shape = ops::Concat(s, {Dims{1}, ops::Slice(s, ops::Shape(s, values), {1}, {-1})}, 0);
  const Output padded = ops::Concat(s, {ops::Zeros(s, row_shape, values.dtype()), values}, 0);
  return {g, ops::Gather(s, padded, Term(g, g.input(1)).Op("Maximum", {-1}) + 1)};
}

void SumGrad(GradientContext& g) { g.set(0, Spread(g, Term(g, g.upstream(0)))); }

Term Shared(GradientContext& g, const Term& weights) {
  return weights * Spread(g, Term(g, g.upstream(0)).Op("DivNoNan", {Reduced(g, "Sum", weights)}));
}

void MeanGrad(GradientContext& g) {
  g.set(0, Shared(g, Term(g, ops::Ones(g.scope(), g.ShapeOf(g.input(0)), g.input(0).dtype()))));
}

// Ties share the gradient.
void ExtremeGrad(GradientContext& g) {
  const Term x(g, g.input(0));
  g.set(0, Shared(g, x.Op("Equal", {Spread(g, Term(g, g.output(0)))}).As(x.dtype())));
}

// An element has a gradient only if none of the others in its segment is zero.
void ProdGrad(GradientContext& g) {
  RequireReal(g);
  const Term x(g, g.input(0)), is_zero = x.Op("Equal", {0}), zeros = is_zero.As(DType::kInt32);
  const Term nonzero = is_zero.Op("SelectV2", {1, x});
  const Term gradient = Spread(g, Reduced(g, "Prod", nonzero) * g.upstream(0)) / nonzero;
  g.set(0, gradient.Where(Spread(g, Reduced(g, "Sum", zeros)).Op("Equal", {zeros})));
}

void SparseSumGrad(GradientContext& g) {
  g.set(0, RowsGradient(g, g.input(0), g.input(1), ops::Gather(g.scope(), g.upstream(0), g.input(2))));
}

// SparseSegmentXGrad is the transpose of SparseSegmentX, so each is the other's gradient.
void ApplyTranspose(GradientContext& g, std::string_view op) {
  g.set(0, g.scope().Apply(op, {g.upstream(0), g.input(1), g.input(2), SizeAlong(g, g.input(0), 0)}));
}

}  // namespace

void RegisterSegmentGradients(GradientRegistry& registry) {
  for (const char* family : {"Segment", "UnsortedSegment"}) {
    registry.Add(StrCat(family, "Sum"), SumGrad);
    registry.Add(StrCat(family, "Prod"), ProdGrad);
    registry.Add(StrCat(family, "Max"), ExtremeGrad);
    registry.Add(StrCat(family, "Min"), ExtremeGrad);
  }
  registry.Add("SegmentMean", MeanGrad);
  for (const char* suffix : {"", "WithNumSegments"}) {
    registry.Add(StrCat("SparseSegmentSum", suffix), SparseSumGrad);
    registry.Add(StrCat("SparseSegmentMean", suffix),
                 [](GradientContext& g) { ApplyTranspose(g, "SparseSegmentMeanGrad"); });
    registry.Add(StrCat("SparseSegmentSqrtN", suffix),
                 [](GradientContext& g) { ApplyTranspose(g, "SparseSegmentSqrtNGrad"); });
  }
  registry.Add("SparseSegmentSumGrad",
               [](GradientContext& g) { ApplyTranspose(g, "SparseSegmentSumWithNumSegments"); });
  registry.Add("SparseSegmentMeanGrad",
               [](GradientContext& g) { ApplyTranspose(g, "SparseSegmentMeanWithNumSegments"); });
  registry.Add("SparseSegmentSqrtNGrad",
               [](GradientContext& g) { ApplyTranspose(g, "SparseSegmentSqrtNWithNumSegments"); });
}

}  // namespace sluice::internal
