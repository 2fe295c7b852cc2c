// Dealing rows out to several tensors, and collecting them again.
#include <algorithm>

#include "core/copy.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

// What is left of the shape of `data` after that of `indices`.
PartialShape RowShape(const PartialShape& data, const PartialShape& indices) {
  if (!indices.has_rank()) return PartialShape::Unknown();
  if (!data.Slice(0, indices.rank()).CouldBe(indices)) {
    throw InvalidArgument("the shape of the data, ", data, ", must begin with that of its indices, ", indices);
  }
  return data.Slice(indices.rank());
}

Shape WithRows(int64_t rows, const Tensor& data, const Tensor& indices) {
  return RowShape(data.shape(), indices.shape()).WithNewDim(0, rows).ToShape();
}

void PartitionShape(ShapeContext& c) {
  const PartialShape shape = RowShape(c.input(0), c.input(1)).WithNewDim(0, {});
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, shape);
}

void PartitionCpu(KernelContext& k) {
  const Tensor& data = k.input(0);
  const Indices partitions(k, 1);
  partitions.CheckBelow(k.num_outputs(), "partitions");
  Dims rows(k.num_outputs());
  for (const int64_t partition : partitions) ++rows[partition];
  for (int i = 0; i < k.num_outputs(); ++i) k.output(i, WithRows(std::exchange(rows[i], 0), data, k.input(1)));
  const int64_t width = data.shape().size(k.input(1).rank(), data.rank());
  for (int64_t i = 0; i < partitions.size(); ++i) {
    CopyElements(data, i * width, k.output(static_cast<int>(partitions[i])), rows[partitions[i]]++ * width, width);
  }
}

void StitchShape(ShapeContext& c) {
  constexpr int64_t kFewIndices = 256;  // Enough for a shape. Reading more would repeat this function in every run.
  const int count = c.num_inputs() / 2;
  PartialShape row = PartialShape::Unknown();
  int64_t rows = 0;
  bool rows_known = true;
  for (int i = 0; i < count; ++i) {
    row = c.Merge(row, RowShape(c.input(count + i), c.input(i)));
    const std::optional<Dims> indices = c.input(i).size().value() <= kFewIndices ? c.ints(i) : std::nullopt;
    rows_known &= indices.has_value();
    for (const int64_t index : indices.value_or(Dims())) rows = std::max(rows, index + 1);
  }
  c.set_output(0, row.WithNewDim(0, rows_known ? rows : -1));
}

void StitchCpu(KernelContext& k) {
  const int count = k.num_inputs() / 2;
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) {
    for (const int64_t index : k.input(i).values<int32_t>()) rows = std::max(rows, index + 1);
  }
  Tensor& out = k.output(0, WithRows(rows, k.input(count), k.input(0)));
  FillWithZeros(out, k.pool());
  const int64_t width = out.shape().size(1, out.rank());
  for (int i = 0; i < count; ++i) {
    const Indices indices(k, i);
    indices.CheckBelow(rows);
    for (int64_t j = 0; j < indices.size(); ++j)
      CopyElements(k.input(count + i), j * width, out, indices[j] * width, width);
  }
}

}  // namespace

void RegisterPartitionOps(OpRegistry& registry) {
  registry.Define("DynamicPartition")
      .Input("data: T")
      .Input("partitions: int32")
      .Output("outputs: num_partitions * T")
      .Attr("num_partitions: int >= 1")
      .Attr("T: type")
      .Shape(PartitionShape)
      .Cpu(PartitionCpu);
  registry.Define("DynamicStitch")
      .Input("indices: N * int32")
      .Input("data: N * T")
      .Output("merged: T")
      .Attr("N: int >= 1")
      .Attr("T: type")
      .Shape(StitchShape)
      .Cpu(StitchCpu)
      .MovesValues();
  registry.DefineLike("ParallelDynamicStitch", "DynamicStitch");
}

}  // namespace sluice::internal
