// The gradient of a tensor list is a list of gradients, in which an element that isn't set stands for zeros.
#include "gradients/engine/like.h"
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

Output Apply(const GradientContext& g, std::string_view op, const InputList& inputs, Attrs attrs = {}) {
  return g.scope().Apply(op, inputs, attrs.Set("element_dtype", g.attr<DType>("element_dtype")));
}

Output LengthOf(const GradientContext& g, Output list) { return Measure(g.scope(), "TensorListLength", list); }

Output ElementShapeOf(const GradientContext& g, Output list) {
  return Measure(g.scope(), "TensorListElementShape", list, {{"shape_type", DType::kInt32}});
}

Output RowShapeOf(const GradientContext& g, Output rows) {
  return ops::Slice(g.scope(), g.ShapeOf(rows), Dims{1}, Dims{-1});
}

Output UnsetLike(const GradientContext& g, Output list) {
  return Apply(g, "TensorListReserve", {ElementShapeOf(g, list), LengthOf(g, list)});
}

// For the ops that may have made input 0 longer.
Output Shortened(const GradientContext& g, Output list) {
  return g.scope().Apply("TensorListResize", {list, LengthOf(g, g.input(0))});
}

void PushBackGrad(GradientContext& g) {
  const Operation pop = Apply(g, "TensorListPopBack", {g.upstream(0), g.ShapeOf(g.input(1))});
  g.set(0, pop.output(0));
  g.set(1, pop.output(1));
}

void PopBackGrad(GradientContext& g) { g.set(0, Apply(g, "TensorListPushBack", {g.upstream(0), g.upstream(1)})); }

void StackGrad(GradientContext& g) { g.set(0, Apply(g, "TensorListFromTensor", {g.upstream(0), -1})); }

void FromTensorGrad(GradientContext& g) {
  g.set(0, Apply(g, "TensorListStack", {g.upstream(0), RowShapeOf(g, g.input(0))}));
}

void ConcatGrad(GradientContext& g) {
  g.set(0, Apply(g, "TensorListSplit", {g.upstream(0), ElementShapeOf(g, g.input(0)), g.output(1)}));
}

void SplitGrad(GradientContext& g) {
  const Output shape = ops::Concat(g.scope(), {Dims{-1}, RowShapeOf(g, g.input(0))}, 0);
  g.set(0, Apply(g, "TensorListConcatV2", {g.upstream(0), shape, g.input(2)}));
}

void GetItemGrad(GradientContext& g) {
  g.set(0, Apply(g, "TensorListSetItem", {UnsetLike(g, g.input(0)), g.input(1), g.upstream(0)}));
}

void SetItemGrad(GradientContext& g) {
  if (g.needs(2)) g.set(2, Apply(g, "TensorListGetItem", {g.upstream(0), g.input(1), g.ShapeOf(g.input(2))}));
  if (!g.needs(0)) return;
  const Output rest = Apply(g, "TensorListSetItem", {g.upstream(0), g.input(1), g.ZerosLike(g.input(2))});
  g.set(0, g.attr<bool>("resize_if_index_out_of_bounds") ? Shortened(g, rest) : rest);
}

void ResizeGrad(GradientContext& g) { g.set(0, Shortened(g, g.upstream(0))); }

// An element that is gathered twice gets the sum.
void GatherGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Operation distinct = s.Add("Unique", {g.input(1)});
  const Output sums = ops::UnsortedSegmentSum(s, g.upstream(0), distinct.output(1), ops::Size(s, distinct.output(0)));
  g.set(0, Apply(g, "TensorListScatterIntoExistingList", {UnsetLike(g, g.input(0)), sums, distinct.output(0)}));
}

void ScatterGrad(GradientContext& g) {
  g.set(0, Apply(g, "TensorListGather", {g.upstream(0), g.input(1), RowShapeOf(g, g.input(0))}));
}

void ScatterIntoGrad(GradientContext& g) {
  if (g.needs(1)) g.set(1, Apply(g, "TensorListGather", {g.upstream(0), g.input(2), RowShapeOf(g, g.input(1))}));
  if (!g.needs(0)) return;
  const Output zeros = g.ZerosLike(g.input(1));
  g.set(0, Shortened(g, Apply(g, "TensorListScatterIntoExistingList", {g.upstream(0), zeros, g.input(2)})));
}

void OptionalFromValueGrad(GradientContext& g) {
  std::vector<PartialShape> shapes;
  for (const Output input : g.op().inputs()) shapes.push_back(input.shape());
  const Operation values =
      g.scope().Add("OptionalGetValue", {g.upstream(0)},
                    {{"output_types", g.attr<std::vector<DType>>("Toutput_types")}, {"output_shapes", shapes}});
  for (int i = 0; i < g.num_inputs(); ++i) g.set(i, values.output(i));
}

void OptionalGetValueGrad(GradientContext& g) {
  InputList gradients;
  for (int i = 0; i < g.num_outputs(); ++i) gradients.emplace_back(g.upstream(i));
  g.set(0, g.scope().Apply("OptionalFromValue", gradients));
}

}  // namespace

void RegisterListGradients(GradientRegistry& registry) {
  registry.Add("TensorListPushBack", PushBackGrad);
  registry.Add("TensorListPopBack", PopBackGrad);
  registry.Add("TensorListStack", StackGrad);
  registry.Add("TensorListFromTensor", FromTensorGrad);
  registry.Add("TensorListConcat", ConcatGrad);
  registry.Add("TensorListConcatV2", ConcatGrad);
  registry.Add("TensorListSplit", SplitGrad);
  registry.Add("TensorListGetItem", GetItemGrad);
  registry.Add("TensorListSetItem", SetItemGrad);
  registry.Add("TensorListResize", ResizeGrad);
  registry.Add("TensorListGather", GatherGrad);
  registry.Add("TensorListScatter", ScatterGrad);
  registry.Add("TensorListScatterV2", ScatterGrad);
  registry.Add("TensorListScatterIntoExistingList", ScatterIntoGrad);
  registry.Add("OptionalFromValue", OptionalFromValueGrad);
  registry.Add("OptionalGetValue", OptionalGetValueGrad);
  for (const char* op : {"TensorListConcatLists", "TensorListPushBackBatch"}) registry.Add(op, RefuseGradient);
  registry.NoGradient({"EmptyTensorList", "TensorListReserve", "TensorListLength", "TensorListElementShape",
                       "OptionalNone", "OptionalHasValue"});
}

}  // namespace sluice::internal
