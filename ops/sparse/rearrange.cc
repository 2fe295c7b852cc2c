// Sorting, joining, cutting and serializing sparse tensors.
#include <algorithm>

#include "ops/common/operands.h"
#include "ops/lists/variants.h"
#include "ops/parsing/parts.h"
#include "ops/sparse/sparse_tensor.h"

namespace sluice::internal {
namespace {

void ReorderShape(ShapeContext& c) { SetSparseOutput(c, c.input(0).dim(0), SparseInput(c, 0)); }

void ReorderCpu(KernelContext& k) {
  const Sparse x(k, 0);
  SparseWriter out(x.rank());
  for (const int64_t i : x.Sorted()) out.Add(x[i], x.values(), i);
  out.Write(k, 0, 1);
}

void ConcatShape(ShapeContext& c) {
  const int parts = c.num_inputs() / 3;
  Dim rank, count = 0;
  for (int i = 0; i < parts; ++i) {
    rank = c.Merge(rank, SparseInput(c, i, parts));
    count = count + c.input(i).dim(0);
  }
  SetSparseOutput(c, count, rank);
}

void ConcatCpu(KernelContext& k) {
  const int count = k.num_inputs() / 3;
  std::vector<Sparse> parts;
  parts.reserve(count);
  for (int i = 0; i < count; ++i) parts.emplace_back(k, i, count).CheckBounds();
  const int axis = ShapeContext::Axis(k.attr<int64_t>("concat_dim"), parts[0].rank());
  PartialShape shape = PartialShape(parts[0].shape()).WithDim(axis, 0);
  SparseWriter out(shape.rank());
  for (const Sparse& part : parts) {
    if (!shape.WithDim(axis, {}).CouldBe(part.shape())) {
      throw InvalidArgument("the shapes ", parts[0].shape(), " and ", part.shape(), " may differ only along axis ",
                            axis);
    }
    const int64_t offset = shape.dim(axis).value();
    shape = shape.WithDim(axis, shape.dim(axis) + part.shape()[axis]);
    for (int64_t i = 0; i < part.size(); ++i) {
      Dims coordinates(part[i]);
      coordinates[axis] += offset;
      out.Add(coordinates, part.values(), i);
    }
  }
  out.Sort();
  out.Write(k, 0, 1);
  SetIntOutput(k, 2, shape.dims());
}

// Makes three outputs, `step` apart, of the part of `x` that is within the box.
void WriteSlice(KernelContext& k, const Sparse& x, const Dims& start, Dims size, int first, int step) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (start[axis] < 0 || size[axis] < 0) throw InvalidArgument("a slice's start and size can't be negative");
    size[axis] = std::clamp<int64_t>(x.shape()[axis] - start[axis], 0, size[axis]);
  }
  SparseWriter out(x.rank());
  Dims coordinates(x.rank());
  for (int64_t i = 0; i < x.size(); ++i) {
    int axis = 0;
    for (; axis < x.rank() && x[i][axis] >= start[axis] && x[i][axis] - start[axis] < size[axis]; ++axis) {
      coordinates[axis] = x[i][axis] - start[axis];
    }
    if (axis == x.rank()) out.Add(coordinates, x.values(), i);
  }
  out.Write(k, first, first + step);
  SetIntOutput(k, first + 2 * step, size);
}

void SliceShape(ShapeContext& c) {
  const PartialShape sizes = c.Merge(c.InputOfRank(3, 1), c.InputOfRank(4, 1));
  SetSparseOutput(c, {}, c.Merge(SparseInput(c, 0), sizes.dim(0)));
}

void SliceCpu(KernelContext& k) { WriteSlice(k, Sparse(k, 0), k.input(3).ToInts(), k.input(4).ToInts(), 0, 1); }

void SplitShape(ShapeContext& c) {
  const int parts = c.num_outputs() / 3;
  for (int i = 0; i < parts; ++i) SetSparseOutput(c, {}, SparseInput(c, 1), i, parts);
}

// The first parts are one longer, if the axis doesn't divide evenly.
void SplitCpu(KernelContext& k) {
  const Sparse x(k, 1);
  x.CheckBounds();
  const int parts = k.num_outputs() / 3, axis = ShapeContext::Axis(k.input(0).ToInt(), x.rank());
  const int64_t length = x.shape()[axis];
  if (parts > length) throw InvalidArgument("an axis of size ", length, " can't be split in ", parts);
  Dims start(x.rank()), size = x.shape();
  for (int i = 0; i < parts; ++i, start[axis] += size[axis]) {
    size[axis] = length / parts + int{i < length % parts};
    WriteSlice(k, x, start, size, i, parts);
  }
}

// Sets three elements of output 0, from `first` on.
void Serialize(KernelContext& k, int64_t first, const std::array<Tensor, 3>& parts) {
  for (const Tensor& part : parts) {
    if (k.output_type(0) == DType::kString) {
      k.output(0).mutable_values<String>()[first++] = SerializeTensor(part, /*pack_strings=*/true);
    } else {
      k.output(0).mutable_values<Handle>()[first++] =
          Handle::Make<Variant>(Variant::Contents{.kind = Variant::Kind::kTensor, .tensors = {part}});
    }
  }
}

void SerializeShape(ShapeContext& c) {
  SparseInput(c, 0);
  c.set_output(0, {3});
}

void SerializeCpu(KernelContext& k) { Serialize(k, 0, {Kept(k, 0), Kept(k, 1), Kept(k, 2)}); }

void SerializeManyShape(ShapeContext& c) {
  if (const Dim rank = SparseInput(c, 0); rank.known() && rank.value() < 2) {
    throw InvalidArgument("the rank must be at least 2, but is ", rank);
  }
  c.set_output(0, {c.InputAsShape(2).dim(0), 3});
}

void SerializeManyCpu(KernelContext& k) {
  const Sparse x(k, 0);
  x.CheckBounds();
  x.CheckOrder();
  const Tensor values = Kept(k, 1), shape = Tensor::OfInts(DType::kInt64, Coordinates(x.shape()).subspan(1));
  for (int64_t row = 0, rows = k.output(0).dim(0), end = 0; row < rows; ++row) {
    const int64_t begin = end;
    Dims indices;
    for (; end < x.size() && x[end][0] == row; ++end) indices.append(x[end].subspan(1));
    const Tensor matrix = Tensor::OfInts(DType::kInt64, indices).Reshaped({end - begin, x.rank() - 1});
    Serialize(k, 3 * row, {matrix, values.Rows(begin, end), shape});
  }
}

void DeserializeShape(ShapeContext& c) {
  const PartialShape shape = c.op() == "DeserializeManySparse" ? c.InputOfRank(0, 2) : c.WithRankAtLeast(c.input(0), 1);
  if (!shape.dim(-1).CouldBe(3)) throw InvalidArgument("the last size must be 3, but the shape is ", shape);
  SetSparseOutput(c, {}, {});
}

Sparse Deserialize(const KernelContext& k, int64_t first) {
  const auto part = [&](int64_t i, DType dtype) {
    const Tensor& all = k.input(0);
    Tensor found = all.dtype() == DType::kString
                       ? ParseTensor(all.values<String>()[first + i])
                       : Variant::Of(all.values<Handle>()[first + i], Variant::Kind::kTensor).tensors[0];
    if (found.dtype() != dtype) throw InvalidArgument("part ", i, " must be ", dtype, ", but is ", found.dtype());
    return found;
  };
  return {part(0, DType::kInt64), part(1, k.output_type(1)), part(2, DType::kInt64)};
}

// The result has the axes of the batch, and then the largest size that any member has along each of theirs.
void DeserializeCpu(KernelContext& k) {
  const Shape batch = PartialShape(k.input(0).shape()).Slice(0, -1).ToShape();
  if (batch.size() == 0) throw InvalidArgument("there must be at least one serialized sparse tensor");
  std::vector<Sparse> members;
  for (int64_t i = 0; i < batch.size(); ++i) members.push_back(Deserialize(k, 3 * i));
  const int rank = members[0].rank();
  Dims shape = batch.dims(), strides = batch.strides();
  shape.append(members[0].shape());
  SparseWriter out(shape.size());
  for (int64_t i = 0; i < batch.size(); ++i) {
    const Sparse& member = members[i];
    if (member.rank() != rank) throw InvalidArgument("the ranks ", rank, " and ", member.rank(), " must be equal");
    Dims coordinates(shape.size());
    for (int axis = 0; axis < batch.rank(); ++axis) coordinates[axis] = i / strides[axis] % batch.dim(axis);
    for (int axis = 0; axis < rank; ++axis) {
      shape[batch.rank() + axis] = std::max(shape[batch.rank() + axis], member.shape()[axis]);
    }
    for (int64_t j = 0; j < member.size(); ++j) {
      std::ranges::copy(member[j], coordinates.begin() + batch.rank());
      out.Add(coordinates, member.values(), j);
    }
  }
  out.Write(k, 0, 1);
  SetIntOutput(k, 2, shape);
}

}  // namespace

void RegisterSparseRearrangingOps(OpRegistry& registry) {
  const Specs result = {"output_indices: int64", "output_values: T", "output_shape: int64"};
  Define(registry, "SparseReorder", {"input_indices: int64", "input_values: T", "input_shape: int64"},
         {"output_indices: int64", "output_values: T"}, {"T: type"})
      .Shape(ReorderShape)
      .Cpu(ReorderCpu);
  Define(registry, "SparseConcat", {"indices: N * int64", "values: N * T", "shapes: N * int64"}, result,
         {"concat_dim: int", "N: int >= 2", "T: type"})
      .Shape(ConcatShape)
      .Cpu(ConcatCpu);
  Define(registry, "SparseSlice", {"indices: int64", "values: T", "shape: int64", "start: int64", "size: int64"},
         result, {"T: type"})
      .Shape(SliceShape)
      .Cpu(SliceCpu);
  Define(registry, "SparseSplit", {"split_dim: int64", "indices: int64", "values: T", "shape: int64"},
         {"output_indices: num_split * int64", "output_values: num_split * T", "output_shape: num_split * int64"},
         {"num_split: int >= 1", "T: type"})
      .Shape(SplitShape)
      .Cpu(SplitCpu);

  Define(registry, "SerializeSparse", {"sparse_indices: int64", "sparse_values: T", "sparse_shape: int64"},
         {"serialized_sparse: out_type"}, {"T: type", "out_type: {string, variant} = string"})
      .Shape(SerializeShape)
      .Cpu(SerializeCpu);
  registry.DefineLike("SerializeManySparse", "SerializeSparse").Shape(SerializeManyShape).Cpu(SerializeManyCpu);
  const Specs parts = {"sparse_indices: int64", "sparse_values: dtype", "sparse_shape: int64"};
  Define(registry, "DeserializeSparse", {"serialized_sparse: Tserialized"}, parts,
         {"dtype: type", "Tserialized: {string, variant} = string"})
      .Shape(DeserializeShape)
      .Cpu(DeserializeCpu);
  Define(registry, "DeserializeManySparse", {"serialized_sparse: string"}, parts, {"dtype: type"})
      .Shape(DeserializeShape)
      .Cpu(DeserializeCpu);
}

}  // namespace sluice::internal
