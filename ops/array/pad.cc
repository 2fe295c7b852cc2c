#include <algorithm>

#include "core/copy.h"
#include "ops/array/padding.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void PadShape(ShapeContext& c) {
  if (c.num_inputs() > 2) c.InputOfRank(2, 0);
  const std::optional<Dims> paddings = ReadPaddings(c, 1, c.input(0).rank());
  const PartialShape x = c.Merge(c.input(0), PartialShape::OfRank(c.input(1).dim(0).value()));
  if (!paddings) return c.set_output(0, PartialShape::OfRank(x.rank()));
  Dims dims = x.dims();
  for (int axis = 0; axis < x.rank(); ++axis)
    dims[axis] = (x.dim(axis) + (*paddings)[2 * axis] + (*paddings)[2 * axis + 1]).value();
  c.set_output(0, dims);
}

// The input goes to the middle, and then each margin is written once.
struct PadPlan {
  StridedCopy middle;
  std::vector<StridedCopy> margins;
};

// Gives where a margin's elements come from, given where they go.
using MarginSource = FunctionRef<Layout(Layout margin, int axis, int64_t size, bool is_after)>;

PadPlan PlanPad(const KernelContext& k, MarginSource source) {
  const Shape &x = k.input(0).shape(), &padded = k.output_shape(0);
  const Dims paddings = k.input(1).ToInts();
  Layout written{padded.strides()};
  for (int axis = 0; axis < x.rank(); ++axis) written.offset += paddings[2 * axis] * written.strides[axis];
  PadPlan plan{StridedCopy(x.dims(), {x.strides()}, written)};
  Dims sizes = x.dims();
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t stride = written.strides[axis], after = written.offset + x.dim(axis) * stride;
    written.offset -= paddings[2 * axis] * stride;
    for (const bool is_after : {false, true}) {
      sizes[axis] = paddings[2 * axis + is_after];
      const Layout margin{written.strides, is_after ? after : written.offset};
      if (sizes[axis] > 0) plan.margins.emplace_back(sizes, source(margin, axis, sizes[axis], is_after), margin);
    }
    sizes[axis] = padded.dim(axis);
  }
  return plan;
}

void PadCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  if (x.shape() == k.output_shape(0)) return k.set_output(0, x);
  const PadPlan& plan =
      k.Memo([&] { return PlanPad(k, [&](const Layout&, int, int64_t, bool) { return Layout{Dims(x.rank())}; }); });
  Tensor value = k.num_inputs() > 2 ? k.input(2) : k.Allocate(x.dtype(), {});
  if (k.num_inputs() == 2) FillZeros(value);
  plan.middle.Run(x, k.output(0), k.pool());
  for (const StridedCopy& margin : plan.margins) margin.Run(value, k.output(0), k.pool());
}

// 1 if the mirror image leaves the edge out.
int64_t EdgeSkipped(const Attrs& attrs) { return attrs.Get<std::string>("mode") == "REFLECT"; }

void CheckMirrorFits(ShapeContext& c, const PartialShape& unpadded) {
  const std::optional<Dims> paddings = c.ints(1);
  for (int i = 0; paddings && i < paddings->size(); ++i) {
    const Dim size = unpadded.dim(i / 2);
    if (size.known() && (*paddings)[i] > std::max<int64_t>(0, size.value() - EdgeSkipped(c.attrs()))) {
      throw InvalidArgument("axis ", i / 2, " of ", unpadded, " is too short to mirror ", (*paddings)[i], " elements");
    }
  }
}

void MirrorPadShape(ShapeContext& c) {
  PadShape(c);
  CheckMirrorFits(c, c.input(0));
}

void MirrorPadCpu(KernelContext& k) {
  const PadPlan& plan = k.Memo([&] {
    const int64_t skipped = EdgeSkipped(k.attrs());
    return PlanPad(k, [&](Layout layout, int axis, int64_t size, bool is_after) {
      layout.offset += (is_after ? -1 - skipped : 2 * size - 1 + skipped) * layout.strides[axis];
      layout.strides[axis] *= -1;
      return layout;
    });
  });
  Tensor& out = k.output(0);
  plan.middle.Run(k.input(0), out, k.pool());
  for (const StridedCopy& margin : plan.margins) margin.Run(out, out, k.pool());
}

void MirrorPadGradShape(ShapeContext& c) {
  const PartialShape& dy = c.input(0);
  const std::optional<Dims> paddings = ReadPaddings(c, 1, dy.rank());
  if (!paddings || !dy.has_rank()) return c.set_output(0, PartialShape::OfRank(dy.rank()));
  Dims dims = dy.dims();
  for (int axis = 0; axis < dy.rank(); ++axis)
    dims[axis] = (dy.dim(axis) - (*paddings)[2 * axis] - (*paddings)[2 * axis + 1]).value();
  CheckMirrorFits(c, dims);
  c.set_output(0, dims);
}

// Folds the margins of each axis in turn onto what they mirror, and then cuts the middle out.
void MirrorPadGradCpu(KernelContext& k) {
  const Shape& shape = k.output_shape(0);
  if (shape.size() == 0) return void(k.output(0));
  Tensor dy = k.input(0).Clone();
  const Dims paddings = k.input(1).ToInts();
  const int64_t skipped = EdgeSkipped(k.attrs());
  const ElementFunction add = ElementFunction::Of("Add", dy.dtype());
  Layout middle{dy.shape().strides()};
  for (int axis = 0; axis < dy.rank(); ++axis) {
    const int64_t width = middle.strides[axis], first = paddings[2 * axis], end = first + shape.dim(axis);
    middle.offset += first * width;
    for (int64_t line = 0; line < dy.size(); line += dy.dim(axis) * width) {
      for (int64_t i = 0; i < dy.dim(axis); ++i) {
        if (i >= first && i < end) continue;
        void* mirrored =
            MutableAt(dy, line + (i < first ? 2 * first - 1 + skipped - i : 2 * end - 1 - skipped - i) * width);
        add(mirrored, At(dy, line + i * width), mirrored, width);
      }
    }
  }
  StridedCopy::Gathering(shape.dims(), middle).Run(dy, k.output(0), k.pool());
}

}  // namespace

std::optional<Dims> ReadPaddings(ShapeContext& c, int i, Dim axes) {
  if (!c.input(i).CouldBe({axes, 2})) {
    throw InvalidArgument("the amounts to pad or crop must have shape ", PartialShape{axes, 2}, ", but have ",
                          c.input(i));
  }
  std::optional<Dims> paddings = c.ints(i);
  if (paddings && !paddings->empty() && std::ranges::min(*paddings) < 0) {
    throw InvalidArgument("the amounts to pad or crop can't be negative, but are ", *paddings);
  }
  return paddings;
}

void RegisterPadOps(OpRegistry& registry) {
  registry.Define("Pad")
      .Input("input: T")
      .Input("paddings: Tpaddings")
      .Output("output: T")
      .Attr("T: type")
      .Attr("Tpaddings: {int32, int64} = int32")
      .Shape(PadShape)
      .Cpu(PadCpu);
  registry.DefineLike("PadV2", "Pad").Input("constant_values: T");
  registry.DefineLike("MirrorPad", "Pad")
      .Attr("mode: {'REFLECT', 'SYMMETRIC'}")
      .Shape(MirrorPadShape)
      .Cpu(MirrorPadCpu);
  registry.DefineLike("MirrorPadGrad", "MirrorPad")
      .Is(Trait::kGradient)
      .Shape(MirrorPadGradShape)
      .Cpu(MirrorPadGradCpu);
}

}  // namespace sluice::internal
