#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"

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

// For an op that only moves the values in `inputs` to those in `outputs`. Run on the values' own numbers, it shows
// where each gradient has to go back to.
void MovedValuesGrad(GradientContext& g, int first_input, int inputs, int first_output, int outputs) {
  const Scope& s = g.scope();
  InputList numbered = g.op().inputs();
  std::vector<Output> starts = {ops::Const(s, 0)}, sources, gradients;
  for (int i = first_input; i < first_input + inputs; ++i) {
    starts.push_back(ops::Add(s, starts.back(), SizeAlong(g, g.input(i), 0)));
    numbered[i] = ops::Range(s, starts.end()[-2], starts.back(), 1);
  }
  Attrs attrs = g.attrs();
  attrs.Erase("_output_shapes");
  const Operation moved = s.Add(g.type(), numbered, attrs.Set("T", DType::kInt32));
  for (int i = first_output; i < first_output + outputs; ++i) {
    sources.push_back(moved.output(i));
    gradients.push_back(g.upstream(i));
  }
  const auto joined = [&](const std::vector<Output>& parts) {
    return outputs == 1 ? parts[0] : ops::Concat(s, parts, 0);
  };
  const Output all = ops::UnsortedSegmentSum(s, joined(gradients), joined(sources), starts.back());
  for (int i = 0; i < inputs; ++i) {
    if (g.needs(first_input + i)) g.set(first_input + i, ops::Gather(s, all, numbered[first_input + i]));
  }
}

void ReorderGrad(GradientContext& g) { MovedValuesGrad(g, 1, 1, 1, 1); }
void ConcatGrad(GradientContext& g) { MovedValuesGrad(g, g.num_inputs() / 3, g.num_inputs() / 3, 1, 1); }
void SplitGrad(GradientContext& g) { MovedValuesGrad(g, 2, 1, g.num_outputs() / 3, g.num_outputs() / 3); }

void SliceGrad(GradientContext& g) {
  g.set(1, g.scope().Apply("SparseSliceGrad", {g.upstream(1), g.input(0), g.input(3), g.output(0)}));
}

void AddGrad(GradientContext& g) {
  const Operation parts = g.scope().Add("SparseAddGrad", {g.upstream(1), g.input(0), g.input(3), g.output(0)});
  g.set(1, parts.output(0));
  g.set(4, parts.output(1));
}

void DenseAddGrad(GradientContext& g) {
  if (g.needs(1)) g.set(1, ops::GatherNd(g.scope(), g.upstream(0), g.input(0)));
  g.set(3, g.upstream(0));
}

// The coordinates in a tensor of `shape`, which has the sparse one's rank, that broadcasting pairs with each entry.
Output Unstretched(const GradientContext& g, Output shape) {
  return ops::Minimum(g.scope(), g.input(0), Term(g, shape).As(DType::kInt64) - 1);
}

void SumGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output rank = ops::Size(s, g.input(2)), axes = ops::FloorMod(s, ops::Reshape(s, g.input(3), Dims{-1}), rank);
  const Output shape = s.Apply("DynamicStitch", {ops::Range(s, 0, rank, 1), axes, Term(g, g.input(2)).As(DType::kInt32),
                                                 ops::OnesLike(s, axes)});
  g.set(1, ops::GatherNd(s, ops::Reshape(s, g.upstream(0), shape), Unstretched(g, shape)));
}

void WithDenseGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output dense_shape = g.ShapeOf(g.input(3));
  const Output missing = ops::Sub(s, ops::Shape(s, g.input(2)), ops::Size(s, dense_shape));
  const Output shape = ops::Concat(s, {ops::Ones(s, missing, DType::kInt32), dense_shape}, 0);
  const Output places = Unstretched(g, shape);
  const Term dy(g, g.upstream(0)), x(g, g.input(1)), y(g, ops::GatherNd(s, ops::Reshape(s, g.input(3), shape), places));
  const bool adds = g.type().ends_with("Add"), divides = g.type().ends_with("Div");
  if (!adds) RequireReal(g);
  const auto by_x = [&] { return divides ? dy / y : dy * y; };
  const auto by_y = [&] { return divides ? -dy * x / (y * y) : dy * x; };
  if (g.needs(1)) g.set(1, adds ? dy : by_x());
  if (!g.needs(3)) return;
  const Term each = adds ? dy : by_y();
  g.set(3, ops::Reshape(s, s.Apply("ScatterNd", {places, each, Term(g, shape).As(DType::kInt64)}), dense_shape));
}

void MatMulGrad(GradientContext& g) {
  RequireReal(g);
  const Scope& s = g.scope();
  const bool flip_a = g.attr<bool>("adjoint_a"), flip_b = g.attr<bool>("adjoint_b");
  const auto flipped = [&](Output x) { return flip_b ? ops::Transpose(s, x, {1, 0}) : x; };
  if (g.needs(3)) {
    g.set(3, flipped(s.Apply("SparseTensorDenseMatMul", {g.input(0), g.input(1), g.input(2), g.upstream(0)},
                             {{"adjoint_a", !flip_a}})));
  }
  if (!g.needs(1)) return;
  const Operation columns = s.Add("Unpack", {g.input(0)}, {{"num", 2}, {"axis", 1}});
  const Term from_result(g, ops::Gather(s, g.upstream(0), columns.output(flip_a)));
  g.set(1, ops::Sum(s, from_result * ops::Gather(s, flipped(g.input(3)), columns.output(!flip_a)), 1));
}

void SoftmaxGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Term y(g, g.output(0)), dy(g, g.upstream(0));
  const Output sums = s.Apply("SparseReduceSum", {g.input(0), y * dy, g.input(2), Dims{-1}}, {{"keep_dims", true}});
  g.set(1, y * (dy - ops::GatherNd(s, sums, Unstretched(g, ops::Shape(s, sums)))));
}

}  // namespace

void RegisterSparseGradients(GradientRegistry& registry) {
  registry.Add("SparseToDense", ToDenseGrad);
  registry.Add("SparseFillEmptyRows", FillEmptyRowsGrad);
  registry.Add("SparseFillEmptyRowsGrad", FillEmptyRowsGradGrad);
  registry.Add("SparseReorder", ReorderGrad);
  registry.Add("SparseConcat", ConcatGrad);
  registry.Add("SparseSplit", SplitGrad);
  registry.Add("SparseSlice", SliceGrad);
  registry.Add("SparseAdd", AddGrad);
  registry.Add("SparseTensorDenseAdd", DenseAddGrad);
  registry.Add("SparseReduceSum", SumGrad);
  for (const char* op : {"SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"})
    registry.Add(op, WithDenseGrad);
  registry.Add("SparseTensorDenseMatMul", MatMulGrad);
  registry.Add("SparseSoftmax", SoftmaxGrad);
  for (const char* op : {"SparseReduceMax", "SparseReduceMaxSparse", "SparseReduceSumSparse", "SparseSparseMaximum",
                         "SparseSparseMinimum", "SparseAddGrad", "SparseSliceGrad"})
    registry.Add(op, RefuseGradient);
  registry.NoGradient({"SparseReshape", "SerializeSparse", "SerializeManySparse", "DeserializeSparse",
                       "DeserializeManySparse", "SetSize", "DenseToDenseSetOperation", "DenseToSparseSetOperation",
                       "SparseToSparseSetOperation", "SparseCross", "SparseCrossV2", "SparseCrossHashed",
                       "SparseBincount", "BoostedTreesBucketize"});
}

}  // namespace sluice::internal
