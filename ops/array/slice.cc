// Boxes cut from a tensor, or written into one.
#include <algorithm>
#include <bit>

#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/common/variable_update.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void SliceShape(ShapeContext& c) {
  const Dim count = c.Merge(c.InputOfRank(1, 1), c.InputOfRank(2, 1)).dim(0);
  if (!count.CouldBe(c.input(0).rank())) {
    throw InvalidArgument("'begin' and 'size' need an entry for each axis of ", c.input(0), ", but have ", count);
  }
  const PartialShape x = c.Merge(c.input(0), PartialShape::OfRank(count.value()));
  const std::optional<Dims> begin = c.ints(1), size = c.ints(2);
  if (!x.has_rank()) return;
  // A size that is partly known may hold a -1 or an unknown, and either leaves the result's unknown.
  if (!begin || !size) return c.set_output(0, c.Merge(PartialShape::OfRank(x.rank()), c.InputAsShape(2, true)));
  Dims dims = *size;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = (*begin)[axis], limit = x.dim(axis).known() ? x.dim(axis).value() : INT64_MAX;
    if (start < 0 || start > limit || dims[axis] < -1 || dims[axis] > limit - start) {
      throw InvalidArgument("a slice of size ", *size, " from ", *begin, " doesn't fit in ", x);
    }
    if (dims[axis] == -1) dims[axis] = (x.dim(axis) - start).value();
  }
  c.set_output(0, dims);
}

void SliceCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  ViewOrCopy(k, x, k.Memo([&] {
    Layout from{x.shape().strides()};
    const Dims begin = k.input(1).ToInts();
    for (int axis = 0; axis < x.rank(); ++axis) from.offset += begin[axis] * from.strides[axis];
    return StridedCopy::Gathering(k.output_shape(0).dims(), from);
  }));
}

// The operands and masks of a strided slice. The operands may not be known yet.
struct SliceSpec {
  int count = 0;
  std::optional<Dims> begin, end, strides;
  const Attrs& masks;

  bool Has(AttrName mask, int entry) const { return entry < 63 && (masks.Get<int64_t>(mask) >> entry & 1); }
};

// What a slice takes along one axis. The size is -1 if it is unknown.
struct Span {
  int64_t start = 0, step = 1, size = -1;
};

Span OneIndex(const SliceSpec& spec, int entry, Dim length) {
  if (spec.strides && (*spec.strides)[entry] < 0) throw InvalidArgument("a single index can't have a negative stride");
  if (!spec.begin || !length.known()) return {};
  const int64_t index = (*spec.begin)[entry];
  if (index < -length.value() || index >= length.value()) {
    throw InvalidArgument("the index ", index, " is out of bounds for an axis of size ", length);
  }
  return {.start = index < 0 ? index + length.value() : index, .size = 1};
}

Span Interval(const SliceSpec& spec, int entry, Dim length) {
  const bool from_first = spec.Has("begin_mask", entry), to_last = spec.Has("end_mask", entry);
  if (!length.known() || !spec.strides || (!from_first && !spec.begin) || (!to_last && !spec.end)) return {};
  const int64_t n = length.value(), step = std::clamp((*spec.strides)[entry], -n - 1, n + 1);
  const int64_t low = step > 0 ? 0 : -1, high = step > 0 ? n : n - 1;
  const auto place = [&](int64_t index) { return std::clamp(index < 0 ? index + n : index, low, high); };
  const int64_t first = step > 0 ? low : high, past_last = step > 0 ? high : low;
  const int64_t start = from_first ? first : place((*spec.begin)[entry]);
  const int64_t stop = to_last ? past_last : place((*spec.end)[entry]);
  const int64_t distance = step > 0 ? stop - start : start - stop;
  return distance > 0 ? Span{start, step, (distance - 1) / std::abs(step) + 1} : Span{.size = 0};
}

// The sizes of a slice of `x`, and if that is fully known, where the slice lies in it.
struct Box {
  Dims sizes;
  Layout layout;
};

Box FindBox(const SliceSpec& spec, const PartialShape& x) {
  if (std::popcount(static_cast<uint64_t>(spec.masks.Get<int64_t>("ellipsis_mask"))) > 1) {
    throw InvalidArgument("a slice may have only one ellipsis");
  }
  int named = 0;
  for (int i = 0; i < spec.count; ++i) named += !spec.Has("ellipsis_mask", i) && !spec.Has("new_axis_mask", i);
  if (named > x.rank()) throw InvalidArgument("the slice indexes ", named, " axes, but the shape is ", x);

  const Dims strides = x.IsFullyKnown() ? x.ToShape().strides() : Dims(x.rank());
  Box box;
  int axis = 0;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    box.sizes.push_back(size);
    box.layout.strides.push_back(stride);
  };
  const auto keep_whole_axes = [&](int count) {
    for (; count > 0; --count, ++axis) add_axis(x.dims()[axis], strides[axis]);
  };
  for (int i = 0; i < spec.count; ++i) {
    if (spec.Has("ellipsis_mask", i)) {
      keep_whole_axes(x.rank() - named);
    } else if (spec.Has("new_axis_mask", i)) {
      add_axis(1, 0);
    } else {
      if (spec.strides && (*spec.strides)[i] == 0) throw InvalidArgument("strides[", i, "] can't be 0");
      const bool shrinks = spec.Has("shrink_axis_mask", i);
      const Span span = (shrinks ? OneIndex : Interval)(spec, i, x.dim(axis));
      box.layout.offset += span.start * strides[axis];
      if (!shrinks) add_axis(span.size, span.step * strides[axis]);
      ++axis;
    }
  }
  keep_whole_axes(x.rank() - axis);
  return box;
}

// Every op here has begin, end and strides as inputs 1 to 3.
PartialShape SlicedShape(ShapeContext& c, const PartialShape& x) {
  const Dim count = c.Merge(c.Merge(c.InputOfRank(1, 1), c.InputOfRank(2, 1)), c.InputOfRank(3, 1)).dim(0);
  if (count.value() > 2 * kMaxRank) throw InvalidArgument("a slice can't have ", count, " entries");
  const SliceSpec spec{static_cast<int>(count.value()), c.ints(1), c.ints(2), c.ints(3), c.attrs()};
  return x.has_rank() && count.known() ? PartialShape(FindBox(spec, x).sizes) : PartialShape::Unknown();
}

Box FindBox(const KernelContext& k, const Shape& x) {
  return FindBox(
      {static_cast<int>(k.input(1).size()), k.input(1).ToInts(), k.input(2).ToInts(), k.input(3).ToInts(), k.attrs()},
      x);
}

void StridedSliceShape(ShapeContext& c) { c.set_output(0, SlicedShape(c, c.input(0))); }

void StridedSliceCpu(KernelContext& k) {
  ViewOrCopy(k, k.input(0), k.Memo([&] {
    const Box box = FindBox(k, k.input(0).shape());
    return StridedCopy::Gathering(box.sizes, box.layout);
  }));
}

void StridedSliceGradShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  const PartialShape x = c.InputAsShape(0), slice = SlicedShape(c, x);
  if (!slice.CouldBe(c.input(4))) throw InvalidArgument("the slice has shape ", slice, ", but 'dy' has ", c.input(4));
  c.set_output(0, x);
}

void StridedSliceGradCpu(KernelContext& k) {
  const Tensor& dy = k.input(4);
  const StridedCopy& copy = k.Memo([&] {
    const Box box = FindBox(k, k.output_shape(0));
    return StridedCopy(box.sizes, {dy.shape().strides()}, box.layout);
  });
  Tensor& dx = k.output(0);
  if (dy.size() < dx.size()) FillWithZeros(dx, k.pool());
  copy.Run(dy, dx, k.pool());
}

void AssignShape(ShapeContext& c) {
  SlicedShape(c, c.held_shape(0));
  if (c.num_outputs() > 0) UnchangedShape(c);
}

void AssignCpu(KernelContext& k) {
  const Tensor value = CopyOf(k, k.input(4));  // It may be a view of the variable.
  const VariableUpdate variable(k, 1, value.dtype());
  const Box box = FindBox(k, variable[0].shape());
  StridedCopy(box.sizes, BroadcastLayout(value.shape(), box.sizes), box.layout).Run(value, variable[0], k.pool());
}

void UpdateShape(ShapeContext& c) {
  SlicedShape(c, c.input(0));
  UnchangedShape(c);
}

void UpdateCpu(KernelContext& k) {
  const Tensor value = k.input(4);  // Holding it keeps the output from taking its memory.
  const Box box = FindBox(k, k.input(0).shape());
  StridedCopy(box.sizes, BroadcastLayout(value.shape(), box.sizes), box.layout)
      .Run(value, OutputCopying(k, 0), k.pool());
}

}  // namespace

void RegisterSliceOps(OpRegistry& registry) {
  registry.Define("Slice")
      .Input("input: T")
      .Input("begin: Index")
      .Input("size: Index")
      .Output("output: T")
      .Attr("T: type")
      .Attr("Index: {int32, int64}")
      .Shape(SliceShape)
      .Cpu(SliceCpu)
      .MovesValues();

  const auto strided = [&](std::string_view op, std::string_view first, ShapeFn shape, KernelFn kernel) {
    OpBuilder builder =
        registry.Define(op).Input(first).Input("begin: Index").Input("end: Index").Input("strides: Index");
    for (const char* mask : {"begin", "end", "ellipsis", "new_axis", "shrink_axis"})
      builder.Attr(StrCat(mask, "_mask: int = 0"));
    return builder.Attr("T: type").Attr("Index: {int16, int32, int64}").Shape(shape).Cpu(kernel);
  };
  strided("StridedSlice", "input: T", StridedSliceShape, StridedSliceCpu).Output("output: T").MovesValues();
  strided("StridedSliceGrad", "shape: Index", StridedSliceGradShape, StridedSliceGradCpu)
      .Is(Trait::kGradient)
      .Input("dy: T")
      .Output("output: T");
  strided("StridedSliceAssign", "ref: Ref(T)", AssignShape, AssignCpu)
      .Input("value: T")
      .Output("output_ref: Ref(T)")
      .WritesVariables();
  strided("ResourceStridedSliceAssign", "ref: resource", AssignShape, AssignCpu).Input("value: T").WritesVariables();
  strided("TensorStridedSliceUpdate", "input: T", UpdateShape, UpdateCpu).Input("value: T").Output("output: T");
}

}  // namespace sluice::internal
