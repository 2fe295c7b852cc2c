// Ops that move elements to fixed places. The gradient of each moves them back.
#include "sluice/ops/array.h"

#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

Term Int32Input(const GradientContext& g, int i) { return Term(g, g.input(i)).As(DType::kInt32); }

// `op` with the gradient in place of input 0, and with the same other inputs and these attributes.
void Undo(GradientContext& g, std::string_view op, std::initializer_list<std::string_view> names = {}) {
  InputList inputs = g.op().inputs();
  inputs[0] = g.upstream(0);
  g.set(0, g.scope().Apply(op, inputs, CopyAttrs(g, names)));
}

void ReshapeGrad(GradientContext& g) { g.set(0, ops::Reshape(g.scope(), g.upstream(0), g.ShapeOf(g.input(0)))); }

void FillGrad(GradientContext& g) {
  const Output sum = ops::Sum(g.scope(), g.upstream(0));
  g.set(1, g.input(1).shape().rank() == 0 ? sum : ops::Reshape(g.scope(), sum, g.ShapeOf(g.input(1))));
}

void BroadcastToGrad(GradientContext& g) { g.set(0, Unbroadcast(g, g.upstream(0), g.input(0), g.output(0))); }

void TransposeGrad(GradientContext& g) {
  g.set(0, g.scope().Apply(g.type(), {g.upstream(0), ops::InvertPermutation(g.scope(), g.input(1))}));
}

// Each axis is split in two, the copy and the place in it, and the copies are summed.
void TileGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output shape = g.ShapeOf(g.input(0)), split = ops::Reshape(s, ops::Pack(s, {Int32Input(g, 1), shape}, 1), {-1});
  const Output sum = ops::Sum(s, ops::Reshape(s, g.upstream(0), split), ops::Range(s, 0, ops::Size(s, split), 2));
  g.set(0, ops::Reshape(s, sum, shape));
}

template <bool kAxisIsFirst>
void ConcatGrad(GradientContext& g) {
  const int count = g.num_inputs() - 1, first = kAxisIsFirst ? 1 : 0;
  const Term axis = Int32Input(g, kAxisIsFirst ? 0 : count).Op("Reshape", {Dims()});
  std::vector<Output> sizes;
  for (int i = 0; i < count; ++i) sizes.push_back(SizeAlong(g, g.input(first + i), axis));
  const std::vector<Output> parts = ops::SplitV(g.scope(), g.upstream(0), ops::Pack(g.scope(), sizes), axis);
  for (int i = 0; i < count; ++i) g.set(first + i, parts[i]);
}

std::vector<Output> AllUpstream(GradientContext& g) {
  std::vector<Output> gradients;
  for (int i = 0; i < g.num_outputs(); ++i) gradients.push_back(g.upstream(i));
  return gradients;
}

void SplitGrad(GradientContext& g) { g.set(1, ops::Concat(g.scope(), AllUpstream(g), g.input(0))); }
void SplitVGrad(GradientContext& g) { g.set(0, ops::Concat(g.scope(), AllUpstream(g), g.input(2))); }
void UnpackGrad(GradientContext& g) {
  g.set(0, ops::Pack(g.scope(), AllUpstream(g), static_cast<int>(g.attr<int64_t>("axis"))));
}

void PackGrad(GradientContext& g) {
  const std::vector<Output> parts =
      ops::Unpack(g.scope(), g.upstream(0), g.num_inputs(), static_cast<int>(g.attr<int64_t>("axis")));
  for (int i = 0; i < g.num_inputs(); ++i) g.set(i, parts[i]);
}

void SliceGrad(GradientContext& g) {
  const Term before = Int32Input(g, 1), after = Term(g, g.ShapeOf(g.input(0))) - before - g.ShapeOf(g.output(0));
  g.set(0, ops::Pad(g.scope(), g.upstream(0), ops::Pack(g.scope(), {before, after}, 1)));
}

void PadGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output dy = g.upstream(0), before = ops::Unpack(s, Int32Input(g, 1), 2, 1)[0];
  const Output dx = ops::Slice(s, dy, before, g.ShapeOf(g.input(0)));
  g.set(0, dx);
  if (g.num_inputs() > 2 && g.needs(2)) g.set(2, ops::Sub(s, ops::Sum(s, dy), ops::Sum(s, dx)));
}

Attrs MasksOf(const GradientContext& g) {
  Attrs masks;
  for (const Attrs::Entry& entry : g.attrs()) {
    if (entry.name.ends_with("_mask")) masks.Set(entry.name, entry.value);
  }
  return masks;
}

void StridedSliceGrad(GradientContext& g) {
  const Term shape = Term(g, g.ShapeOf(g.input(0))).As(g.input(1).dtype());
  g.set(0, shape.Op("StridedSliceGrad", {g.input(1), g.input(2), g.input(3), g.upstream(0)}, MasksOf(g)));
}

void StridedSliceGradGrad(GradientContext& g) {
  g.set(4, g.scope().Apply("StridedSlice", {g.upstream(0), g.input(1), g.input(2), g.input(3)}, MasksOf(g)));
}

void SliceUpdateGrad(GradientContext& g) {
  const Term dy(g, g.upstream(0));
  const Output slice = dy.Op("StridedSlice", {g.input(1), g.input(2), g.input(3)}, MasksOf(g)).output();
  g.set(0, dy.Op(g.type(), {g.input(1), g.input(2), g.input(3), 0}, MasksOf(g)));
  if (g.needs(4)) g.set(4, Unbroadcast(g, slice, g.input(4), slice));
}

// Adds the version of `op` that the node has. The later ones take the node's input `k`, and then `more`.
Output BandOp(const GradientContext& g, std::string_view op, InputList inputs, int k, const InputList& more = {}) {
  if (k >= g.num_inputs()) return g.scope().Apply(op, inputs);
  inputs.push_back(g.input(k));
  inputs.insert(inputs.end(), more.begin(), more.end());
  return g.scope().Apply(StrCat(op, g.type().ends_with("V2") ? "V2" : "V3"), inputs, CopyAttrs(g, {"align"}));
}

void MatrixSetDiagGrad(GradientContext& g) {
  if (g.needs(0)) g.set(0, BandOp(g, "MatrixSetDiag", {g.upstream(0), g.ZerosLike(g.input(1))}, 2));
  if (g.needs(1)) g.set(1, BandOp(g, "MatrixDiagPart", {g.upstream(0)}, 2, {0}));
}

}  // namespace

void RegisterArrayGradients(GradientRegistry& registry) {
  using G = GradientContext;
  RegisterCollectiveGradients(registry);
  RegisterIndexingGradients(registry);
  for (const char* op : {"Reshape", "ExpandDims", "Squeeze"}) registry.Add(op, ReshapeGrad);
  registry.Add("EnsureShape", [](G& g) { g.set(0, g.sparse_upstream(0)); });
  registry.Add("Fill", FillGrad);
  registry.Add("BroadcastTo", BroadcastToGrad);
  registry.Add("Transpose", TransposeGrad);
  registry.Add("Tile", TileGrad);
  registry.Add("Concat", ConcatGrad<true>);
  registry.Add("ConcatV2", ConcatGrad<false>);
  registry.Add("Split", SplitGrad);
  registry.Add("SplitV", SplitVGrad);
  registry.Add("Pack", PackGrad);
  registry.Add("Unpack", UnpackGrad);
  registry.Add("Slice", SliceGrad);
  registry.Add("Pad", PadGrad);
  registry.Add("PadV2", PadGrad);
  registry.Add("StridedSlice", StridedSliceGrad);
  registry.Add("StridedSliceGrad", StridedSliceGradGrad);
  registry.Add("Reverse", [](G& g) { Undo(g, "Reverse"); });
  registry.Add("ReverseV2", [](G& g) { Undo(g, "ReverseV2"); });
  registry.Add("ReverseSequence", [](G& g) { Undo(g, "ReverseSequence", {"seq_dim", "batch_dim"}); });
  registry.Add("MirrorPad", [](G& g) { Undo(g, "MirrorPadGrad", {"mode"}); });
  registry.Add("MirrorPadGrad", [](G& g) { Undo(g, "MirrorPad", {"mode"}); });
  registry.Add("SpaceToDepth", [](G& g) { Undo(g, "DepthToSpace", {"block_size", "data_format"}); });
  registry.Add("DepthToSpace", [](G& g) { Undo(g, "SpaceToDepth", {"block_size", "data_format"}); });
  registry.Add("SpaceToBatch", [](G& g) { Undo(g, "BatchToSpace", {"block_size"}); });
  registry.Add("BatchToSpace", [](G& g) { Undo(g, "SpaceToBatch", {"block_size"}); });
  registry.Add("SpaceToBatchND", [](G& g) { Undo(g, "BatchToSpaceND"); });
  registry.Add("BatchToSpaceND", [](G& g) { Undo(g, "SpaceToBatchND"); });
  registry.Add("ConjugateTranspose", TransposeGrad);
  registry.Add("TensorStridedSliceUpdate", SliceUpdateGrad);
  registry.Add("Roll", [](G& g) { g.set(0, Term(g, g.upstream(0)).Op("Roll", {-Term(g, g.input(1)), g.input(2)})); });
  registry.Add("Diag", [](G& g) { Undo(g, "DiagPart"); });
  registry.Add("DiagPart", [](G& g) { Undo(g, "Diag"); });
  registry.Add("MatrixBandPart", [](G& g) { Undo(g, "MatrixBandPart"); });
  for (const char* version : {"", "V2", "V3"}) {
    registry.Add(StrCat("MatrixDiag", version),
                 [](G& g) { g.set(0, BandOp(g, "MatrixDiagPart", {g.upstream(0)}, 1, {0})); });
    registry.Add(StrCat("MatrixDiagPart", version),
                 [](G& g) { g.set(0, BandOp(g, "MatrixSetDiag", {g.ZerosLike(g.input(0)), g.upstream(0)}, 1)); });
    registry.Add(StrCat("MatrixSetDiag", version), MatrixSetDiagGrad);
  }
  for (const char* op : {"InplaceUpdate", "InplaceAdd", "InplaceSub", "ParallelConcat"})
    registry.Add(op, RefuseGradient);
  registry.NoGradient({"Empty", "UnravelIndex", "DataFormatDimMap", "DataFormatVecPermute"});
  registry.NoGradient({"Shape", "ShapeN", "Size", "Rank", "BroadcastArgs", "BroadcastGradientArgs", "ConcatOffset",
                       "InvertPermutation", "Bitcast", "ZerosLike", "OnesLike", "OneHot", "StridedSliceAssign",
                       "ResourceStridedSliceAssign"});
}

}  // namespace sluice::internal
