// Ops on coordinates and the numbers of axes, and Roll, which shifts coordinates.
#include <algorithm>

#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"

namespace sluice::internal {
namespace {

void RollShape(ShapeContext& c) {
  c.WithRankAtMost(c.Merge(c.input(1), c.input(2)), 1);
  c.set_output(0, c.WithRankAtLeast(c.input(0), 1));
}

// Each shifted axis cuts every box in two, which change places.
std::vector<StridedCopy> PlanRoll(const Shape& shape, const Dims& shifts) {
  struct Box {
    Dims sizes;
    int64_t from = 0, to = 0;
  };
  const Dims strides = shape.strides();
  std::vector<Box> boxes = {{shape.dims()}};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shifts[axis] == 0) continue;
    for (size_t i = 0, count = boxes.size(); i < count; ++i) {
      Box wrapped = boxes[i];
      wrapped.sizes[axis] = shifts[axis];
      boxes[i].sizes[axis] -= shifts[axis];
      wrapped.from += boxes[i].sizes[axis] * strides[axis];
      boxes[i].to += shifts[axis] * strides[axis];
      boxes.push_back(wrapped);
    }
  }
  std::vector<StridedCopy> copies;
  for (const Box& box : boxes) copies.emplace_back(box.sizes, Layout{strides, box.from}, Layout{strides, box.to});
  return copies;
}

void RollCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const Dims amounts = k.input(1).ToInts(), axes = k.input(2).ToInts();
  Dims shifts(x.rank());
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = ShapeContext::Axis(axes[i], x.rank());
    if (x.size() > 0) shifts[axis] = (shifts[axis] + amounts[i] % x.dim(axis) + x.dim(axis)) % x.dim(axis);
  }
  for (const StridedCopy& copy : PlanRoll(x.shape(), shifts)) copy.Run(x, k.output(0), k.pool());
}

void UnravelShape(ShapeContext& c) { c.set_output(0, c.InputOfRank(1, 1).Concat(c.WithRankAtMost(c.input(0), 1))); }

void UnravelCpu(KernelContext& k) {
  const Indices indices(k, 0);
  const Shape shape = k.input(1).ToInts();
  indices.CheckBelow(shape.size());
  Dims coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    for (const int64_t index : indices)
      coordinates.push_back(index / shape.size(axis + 1, shape.rank()) % shape.dim(axis));
  }
  k.set_output(0, Tensor::OfInts(k.output_type(0), coordinates).Reshaped(k.output_shape(0)));
}

// The two orders of axes that a DataFormat op converts between.
struct Formats {
  explicit Formats(const Attrs& attrs)
      : from(attrs.Get<std::string>("src_format")), to(attrs.Get<std::string>("dst_format")) {
    const bool distinct = std::ranges::all_of(from, [&](char axis) { return std::ranges::count(from, axis) == 1; });
    if ((from.size() != 4 && from.size() != 5) || !distinct || !std::ranges::is_permutation(from, to)) {
      throw InvalidArgument("the formats must be orders of the same 4 or 5 axes, but are '", from, "' and '", to, "'");
    }
  }

  std::string from, to;
};

void DimMapCpu(KernelContext& k) {
  const Formats formats(k.attrs());
  const auto rank = std::ssize(formats.from);
  Dims axes = k.input(0).ToInts();
  for (int64_t& axis : axes) axis = static_cast<int64_t>(formats.to.find(formats.from[(axis % rank + rank) % rank]));
  k.set_output(0, Tensor::OfInts(k.output_type(0), axes).Reshaped(k.output_shape(0)));
}

// The input has a number or a pair for each axis, or for just the spatial ones.
void VecPermuteCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  Formats formats(k.attrs());
  const bool listed = x.rank() == 1 || (x.rank() == 2 && x.dim(1) == 2);
  if (listed && x.dim(0) == std::ssize(formats.from) - 2) {
    for (std::string* format : {&formats.from, &formats.to}) {
      std::erase_if(*format, [](char axis) { return axis != 'D' && axis != 'H' && axis != 'W'; });
    }
  }
  if (!listed || x.dim(0) != std::ssize(formats.from)) {
    throw InvalidArgument("wanted a number or a pair for each axis of '", formats.from, "', but found ", x.shape());
  }
  Dims rows;
  for (const char axis : formats.to) rows.push_back(static_cast<int64_t>(formats.from.find(axis)));
  GatherRows(x.dtype(), x.data(), rows, x.size() / x.dim(0), k.output(0).mutable_data());
}

}  // namespace

void RegisterAxisOps(OpRegistry& registry) {
  Define(registry, "Roll", {"input: T", "shift: Tshift", "axis: Taxis"}, {"output: T"},
         {"T: type", "Tshift: {int32, int64}", "Taxis: {int32, int64}"})
      .Shape(RollShape)
      .Cpu(RollCpu);
  Define(registry, "UnravelIndex", {"indices: Tidx", "dims: Tidx"}, {"output: Tidx"}, {"Tidx: {int32, int64} = int32"})
      .Shape(UnravelShape)
      .Cpu(UnravelCpu);
  Define(registry, "DataFormatDimMap", {"x: T"}, {"y: T"},
         {"T: {int32, int64} = int32", "src_format: string = 'NHWC'", "dst_format: string = 'NCHW'"})
      .Shape(UnchangedShape)
      .Cpu(DimMapCpu);
  registry.DefineLike("DataFormatVecPermute", "DataFormatDimMap").Cpu(VecPermuteCpu);
}

}  // namespace sluice::internal
