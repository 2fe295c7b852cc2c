// These ops only move values. So running one on the values' own numbers shows where each gradient has to go back to.
#include <algorithm>

#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

Output RowNumbers(const GradientContext& g, Output values) {
  return ops::Range(g.scope(), 0, SizeAlong(g, values, 0), 1);
}

InputList InputsOf(const GradientContext& g) { return g.op().inputs(); }

void GatherGrad(GradientContext& g) {
  const int values = g.num_inputs() - 2, result = g.num_outputs() - 1;
  InputList inputs = InputsOf(g);
  inputs[values] = RowNumbers(g, g.input(values));
  const Output sources = g.scope().Add("RaggedGather", inputs, {{"OUTPUT_RAGGED_RANK", result}}).output(result);
  g.set(values, {g.upstream(result), sources, g.ShapeOf(g.input(values))});
}

void ToSparseGrad(GradientContext& g) {
  const int values = g.num_inputs() - 1;
  g.set(values, ops::Reshape(g.scope(), g.upstream(1), g.ShapeOf(g.input(values))));
}

void ToTensorGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const auto& kinds = g.attr<std::vector<std::string>>("row_partition_types");
  const int64_t rank = std::ssize(kinds) + 1 - std::ranges::count(kinds, "FIRST_DIM_SIZE");
  InputList inputs = InputsOf(g);
  inputs[0] = ops::Slice(s, g.ShapeOf(g.output(0)), Dims{0}, Dims{rank});
  inputs[1] = RowNumbers(g, g.input(1));
  inputs[2] = -1;
  const Output sources = s.Apply("RaggedTensorToTensor", inputs, {{"row_partition_types", kinds}});
  if (g.needs(1)) g.set(1, ops::UnsortedSegmentSum(s, g.upstream(0), sources, SizeAlong(g, g.input(1), 0)));
  if (!g.needs(2)) return;
  const Output padded = ops::UnsortedSegmentSum(s, g.upstream(0), ops::Sub(s, -1, sources), 1);
  g.set(2, Unbroadcast(g, padded, g.input(2), padded));
}

}  // namespace

void RegisterRaggedGradients(GradientRegistry& registry) {
  registry.Add("RaggedGather", GatherGrad);
  registry.Add("RaggedTensorToSparse", ToSparseGrad);
  registry.Add("RaggedTensorToTensor", ToTensorGrad);
  for (const char* op : {"RaggedTensorToVariant", "RaggedTensorFromVariant"}) registry.Add(op, RefuseGradient);
  registry.NoGradient({"RaggedRange", "RaggedCross", "RaggedBincount"});
}

}  // namespace sluice::internal
