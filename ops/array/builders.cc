#include "sluice/ops/array.h"

namespace sluice::ops {
namespace {

InputList Joined(InputList first, const InputList& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Output FillWith(const Scope& s, const Input& shape, int value, DType dtype) {
  const Tensor scalar = dtype == DType::kString && value == 0 ? Tensor::Scalar("") : Tensor::Scalar(value).Cast(dtype);
  return Fill(s, shape, scalar);
}

Operation Scatter(const Scope& s, std::string_view op, const sluice::Variable& variable, const Input& indices,
                  const Input& updates) {
  const Output rows = s.Unnamed().Resolve(updates, variable.dtype());
  return s.Add(StrCat(variable.is_resource() ? "Resource" : "", op), {variable.handle, indices, rows});
}

}  // namespace

Output Shape(const Scope& s, const Input& x, DType dtype) { return s.Apply("Shape", {x}, {{"out_type", dtype}}); }
Output Size(const Scope& s, const Input& x, DType dtype) { return s.Apply("Size", {x}, {{"out_type", dtype}}); }
Output Rank(const Scope& s, const Input& x) { return s.Apply("Rank", {x}); }
Output Fill(const Scope& s, const Input& shape, const Input& value) { return s.Apply("Fill", {shape, value}); }
Output Zeros(const Scope& s, const Input& shape, DType dtype) { return FillWith(s, shape, 0, dtype); }
Output Ones(const Scope& s, const Input& shape, DType dtype) { return FillWith(s, shape, 1, dtype); }
Output ZerosLike(const Scope& s, const Input& x) { return s.Apply("ZerosLike", {x}); }
Output OnesLike(const Scope& s, const Input& x) { return s.Apply("OnesLike", {x}); }
Output OneHot(const Scope& s, const Input& indices, const Input& depth, const Input& on, const Input& off, int axis) {
  return s.Apply("OneHot", {indices, depth, on, off}, {{"axis", axis}});
}
Output Reshape(const Scope& s, const Input& x, const Input& shape) { return s.Apply("Reshape", {x, shape}); }
Output ExpandDims(const Scope& s, const Input& x, const Input& axis) { return s.Apply("ExpandDims", {x, axis}); }
Output Squeeze(const Scope& s, const Input& x, const Dims& axes) {
  return s.Apply("Squeeze", {x}, {{"squeeze_dims", axes}});
}
Output Transpose(const Scope& s, const Input& x, const Input& permutation) {
  return s.Apply("Transpose", {x, permutation});
}
Output InvertPermutation(const Scope& s, const Input& permutation) {
  return s.Apply("InvertPermutation", {permutation});
}
Output BroadcastTo(const Scope& s, const Input& x, const Input& shape) { return s.Apply("BroadcastTo", {x, shape}); }
Output Tile(const Scope& s, const Input& x, const Input& multiples) { return s.Apply("Tile", {x, multiples}); }
Output Reverse(const Scope& s, const Input& x, const Input& axes) { return s.Apply("ReverseV2", {x, axes}); }
Output ReverseSequence(const Scope& s, const Input& x, const Input& lengths, int sequence_axis, int batch_axis) {
  return s.Apply("ReverseSequence", {x, lengths}, {{"seq_dim", sequence_axis}, {"batch_dim", batch_axis}});
}
Output Pad(const Scope& s, const Input& x, const Input& paddings) { return s.Apply("Pad", {x, paddings}); }
Output Pad(const Scope& s, const Input& x, const Input& paddings, const Input& value) {
  return s.Apply("PadV2", {x, paddings, value});
}
Output MirrorPad(const Scope& s, const Input& x, const Input& paddings, std::string_view mode) {
  return s.Apply("MirrorPad", {x, paddings}, {{"mode", mode}});
}
Output Concat(const Scope& s, const InputList& values, const Input& axis) {
  if (values.size() == 1) return s.Apply("Identity", values);  // TensorFlow's ConcatV2 wants two.
  return s.Apply("ConcatV2", Joined(values, {axis}));
}
Output Pack(const Scope& s, const InputList& values, int axis) { return s.Apply("Pack", values, {{"axis", axis}}); }
std::vector<Output> Unpack(const Scope& s, const Input& x, int count, int axis) {
  return s.Add("Unpack", {x}, {{"num", count}, {"axis", axis}}).outputs();
}
std::vector<Output> Split(const Scope& s, const Input& axis, const Input& x, int count) {
  return s.Add("Split", {axis, x}, {{"num_split", count}}).outputs();
}
std::vector<Output> SplitV(const Scope& s, const Input& x, const Input& sizes, const Input& axis) {
  const Dim count = sizes.shape().size();
  if (!count.known())
    throw InvalidArgument("SplitV needs a known number of sizes, but they have shape ", sizes.shape());
  return s.Add("SplitV", {x, s.Unnamed().Resolve(sizes), axis}, {{"num_split", count.value()}}).outputs();
}
Output Slice(const Scope& s, const Input& x, const Input& begin, const Input& size) {
  return s.Apply("Slice", {x, begin, size});
}
Output StridedSlice(const Scope& s, const Input& x, const Input& begin, const Input& end, const Input& strides,
                    const StridedSliceOptions& options) {
  return s.Apply("StridedSlice", {x, begin, end, strides},
                 {{"begin_mask", options.begin_mask},
                  {"end_mask", options.end_mask},
                  {"ellipsis_mask", options.ellipsis_mask},
                  {"new_axis_mask", options.new_axis_mask},
                  {"shrink_axis_mask", options.shrink_axis_mask}});
}
Output Gather(const Scope& s, const Input& params, const Input& indices, const Input& axis, int batch_dims) {
  Attrs attrs;
  if (batch_dims != 0) attrs.Set("batch_dims", batch_dims);
  return s.Apply("GatherV2", {params, indices, axis}, std::move(attrs));
}
Output Gather(const Scope& s, const sluice::Variable& variable, const Input& indices) {
  if (!variable.is_resource()) return Gather(s, variable.handle, indices);
  return s.Apply("ResourceGather", {variable.handle, indices}, {{"dtype", variable.dtype()}});
}
Output GatherNd(const Scope& s, const Input& params, const Input& indices) {
  return s.Apply("GatherNd", {params, indices});
}
Output ScatterNd(const Scope& s, const Input& indices, const Input& updates, const Input& shape) {
  return s.Apply("ScatterNd", {indices, updates, shape});
}
Operation ScatterUpdate(const Scope& s, const sluice::Variable& variable, const Input& indices, const Input& updates) {
  return Scatter(s, "ScatterUpdate", variable, indices, updates);
}
Operation ScatterAdd(const Scope& s, const sluice::Variable& variable, const Input& indices, const Input& updates) {
  return Scatter(s, "ScatterAdd", variable, indices, updates);
}
Operation ScatterSub(const Scope& s, const sluice::Variable& variable, const Input& indices, const Input& updates) {
  return Scatter(s, "ScatterSub", variable, indices, updates);
}
Output Where(const Scope& s, const Input& condition) { return s.Apply("Where", {condition}); }
UniqueResult Unique(const Scope& s, const Input& x) {
  const Operation op = s.Add("Unique", {x});
  return {op.output(0), op.output(1)};
}
std::vector<Output> DynamicPartition(const Scope& s, const Input& data, const Input& partitions, int count) {
  return s.Add("DynamicPartition", {data, partitions}, {{"num_partitions", count}}).outputs();
}
Output DynamicStitch(const Scope& s, const InputList& indices, const InputList& data) {
  return s.Apply("DynamicStitch", Joined(indices, data));
}
Output SpaceToDepth(const Scope& s, const Input& x, int block_size) {
  return s.Apply("SpaceToDepth", {x}, {{"block_size", block_size}});
}
Output DepthToSpace(const Scope& s, const Input& x, int block_size) {
  return s.Apply("DepthToSpace", {x}, {{"block_size", block_size}});
}
Output SpaceToBatchND(const Scope& s, const Input& x, const Input& block_shape, const Input& paddings) {
  return s.Apply("SpaceToBatchND", {x, block_shape, paddings});
}
Output BatchToSpaceND(const Scope& s, const Input& x, const Input& block_shape, const Input& crops) {
  return s.Apply("BatchToSpaceND", {x, block_shape, crops});
}

Output Roll(const Scope& s, const Input& x, const Input& shift, const Input& axis) {
  return s.Apply("Roll", {x, shift, axis});
}
Output MatrixDiag(const Scope& s, const Input& diagonal) { return s.Apply("MatrixDiag", {diagonal}); }
Output MatrixDiagPart(const Scope& s, const Input& x) { return s.Apply("MatrixDiagPart", {x}); }
Output MatrixSetDiag(const Scope& s, const Input& x, const Input& diagonal) {
  return s.Apply("MatrixSetDiag", {x, diagonal});
}
Output MatrixBandPart(const Scope& s, const Input& x, const Input& below, const Input& above) {
  return s.Apply("MatrixBandPart", {x, below, above});
}

}  // namespace sluice::ops
