#include "gradients/families.h"
#include "gradients/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

void ToDenseGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output dy = g.upstream(0);
  Output indices = g.input(0);
  if (indices.shape().rank() != 2) indices = ops::Reshape(s, indices, ops::Pack(s, {-1, ops::Size(s, g.input(1))}));
  const Output given = ops::GatherNd(s, dy, indices);
  if (g.needs(2)) g.set(2, Unbroadcast(g, given, g.input(2), given));
  if (g.needs(3)) g.set(3, ops::Sub(s, ops::Sum(s, dy), ops::Sum(s, given)));
}

void FillEmptyRowsGrad(GradientContext& g) {
  const Operation gradients = g.scope().Add("SparseFillEmptyRowsGrad", {g.output(3), g.upstream(1)});
  g.set(1, gradients.output(0));
  g.set(3, gradients.output(1));
}

void FillEmptyRowsGradGrad(GradientContext& g) {
  const Term shape = Term(g, g.ShapeOf(g.input(1))).As(DType::kInt64);
  g.set(1, g.scope().Apply("SparseToDense", {g.input(0), shape, g.upstream(0), g.upstream(1)},
                           {{"validate_indices", false}}));
}

}  // namespace

void RegisterSparseGradients(GradientRegistry& registry) {
  registry.Add("SparseToDense", ToDenseGrad);
  registry.Add("SparseFillEmptyRows", FillEmptyRowsGrad);
  registry.Add("SparseFillEmptyRowsGrad", FillEmptyRowsGradGrad);
  registry.NoGradient({"SparseReshape"});
}

}  // namespace sluice::internal
