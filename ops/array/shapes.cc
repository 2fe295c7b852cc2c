// Ops that read shapes, work with them, or change nothing else.
#include <algorithm>

#include "core/convert.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

void CheckFitsOutput(const ShapeContext& c, int output, int64_t size) {
  if (c.output_type(output) == DType::kInt32 && size > INT32_MAX) {
    throw InvalidArgument("the size ", size, " doesn't fit int32; set out_type to int64");
  }
}

void ShapeShape(ShapeContext& c) {
  for (int i = 0; i < c.num_inputs(); ++i) {
    c.set_output(i, {c.input(i).rank()});
    for (const int64_t size : c.input(i).dims()) CheckFitsOutput(c, i, size);
    if (c.input(i).has_rank()) c.set_output_ints(i, c.input(i).dims());
  }
}

void ShapeCpu(KernelContext& k) {
  for (int i = 0; i < k.num_inputs(); ++i) {
    Tensor& out = k.output(i);
    const Dims& dims = k.input(i).shape().dims();
    if (out.dtype() == DType::kInt32) {
      std::ranges::copy(dims, out.mutable_values<int32_t>().begin());
    } else {
      std::ranges::copy(dims, out.mutable_values<int64_t>().begin());
    }
  }
}

template <bool kIsRank>
void CountShape(ShapeContext& c) {
  const int64_t count = kIsRank ? c.input(0).rank() : c.input(0).size().value();
  CheckFitsOutput(c, 0, count);
  c.set_output(0, {});
  if (count >= 0) c.set_output_ints(0, {count});
}

template <bool kIsRank>
void CountCpu(KernelContext& k) {
  const int64_t count = kIsRank ? k.input(0).rank() : k.input(0).size();
  ConvertElements(DType::kInt64, &count, k.output_type(0), k.output(0).mutable_data(), 1);
}

void ReshapeCpu(KernelContext& k) { k.set_output(0, k.input(0).Reshaped(k.output_shape(0))); }

// The product of the sizes that are known, and not zero if `skip_zeros`.
int64_t KnownProduct(const Dims& dims, bool skip_zeros) {
  Dim product = 1;
  for (const int64_t size : dims) {
    if (size >= (skip_zeros ? 1 : 0)) product = product * size;
  }
  return product.value();
}

void ReshapeShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  PartialShape shape = c.InputAsShape(1, /*allow_unknown=*/true);
  if (const std::optional<Dims> sizes = c.ints(1)) {
    if (std::ranges::count(*sizes, -1) > 1) throw InvalidArgument("only one size may be -1, but the shape is ", *sizes);
    shape = *sizes;
  }
  const Dims& dims = shape.dims();
  if (x.IsFullyKnown() && std::ranges::count(dims, -1) == 1) {
    // Where the result is empty anyway, the other sizes still tell what the open one is.
    const bool empty = shape.size().Is(0);
    const int64_t size = KnownProduct(x.dims(), empty) / KnownProduct(dims, empty);
    const PartialShape full = shape.WithDim(static_cast<int>(std::ranges::find(dims, -1) - dims.begin()), size);
    if (!full.size().CouldBe(x.size())) throw InvalidArgument("can't reshape ", x, " to ", dims);
    shape = full;
  }
  if (!shape.size().CouldBe(x.size())) {
    throw InvalidArgument("can't reshape ", x, ", which has ", x.size(), " elements, to ", shape, ", which has ",
                          shape.size());
  }
  c.set_output(0, std::move(shape));
}

void ExpandDimsShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  const std::optional<int64_t> axis = c.int_scalar(1);
  if (!x.has_rank()) return;
  c.set_output(0, axis ? x.WithNewDim(c.Axis(*axis, x.rank() + 1), 1) : PartialShape::OfRank(x.rank() + 1));
}

void SqueezeShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  const Dims& axes = c.attr<Dims>("squeeze_dims");
  if (!x.has_rank() || (axes.empty() && !x.IsFullyKnown())) return;
  Dims dropped(x.rank()), dims;
  for (const int64_t given : axes) {
    const int axis = c.Axis(given, x.rank());
    if (!x.dim(axis).CouldBe(1))
      throw InvalidArgument("can't squeeze axis ", axis, " of ", x, ", since its size isn't 1");
    dropped[axis] = 1;
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? !x.dim(axis).Is(1) : !dropped[axis]) dims.push_back(x.dims()[axis]);
  }
  c.set_output(0, dims);
}

void BitcastShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  const auto from = static_cast<int64_t>(SizeOf(c.attr<DType>("T"))),
             to = static_cast<int64_t>(SizeOf(c.output_type(0)));
  if (from >= to) return c.set_output(0, from == to ? x : x.WithNewDim(-1, from / to));
  if (x.rank() == 0 || !x.dim(-1).CouldBe(to / from)) {
    throw InvalidArgument("it takes a last axis of ", to / from, " to make a ", c.output_type(0), ", but the shape is ",
                          x);
  }
  c.set_output(0, x.WithoutDim(-1));
}

// A copy, since a view might not be aligned for the new type.
void BitcastCpu(KernelContext& k) {
  std::memcpy(k.output(0).mutable_data(), k.input(0).data(), k.input(0).byte_size());
}

void BroadcastArgsShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  c.InputOfRank(1, 1);
  const PartialShape shape = c.Broadcast(c.InputAsShape(0), c.InputAsShape(1));
  c.set_output(0, {shape.rank()});
  if (shape.has_rank()) c.set_output_ints(0, shape.dims());
}

void BroadcastArgsCpu(KernelContext& k) {
  SetIntOutput(k, 0, ShapeContext::Broadcast(k.input(0).ToInts(), k.input(1).ToInts()).dims());
}

// The axes to sum the gradient of a broadcast over, for each of its operands.
std::array<Dims, 2> GradientAxes(const Dims& x, const Dims& y) {
  std::array<Dims, 2> axes;
  if (x == y) return axes;
  const int rank = ShapeContext::Broadcast(x, y).rank();
  for (int axis = 0; axis < rank; ++axis) {
    const int back = rank - axis;
    if (back > x.size() || x[x.size() - back] == 1) axes[0].push_back(axis);
    if (back > y.size() || y[y.size() - back] == 1) axes[1].push_back(axis);
  }
  return axes;
}

void BroadcastGradientArgsShape(ShapeContext& c) {
  for (int i = 0; i < 2; ++i) c.set_output(i, c.InputOfRank(i, 1).WithDim(0, {}));
  const PartialShape x = c.InputAsShape(0), y = c.InputAsShape(1);
  if (!x.IsFullyKnown() || !y.IsFullyKnown()) return;
  const std::array<Dims, 2> axes = GradientAxes(x.dims(), y.dims());
  for (int i = 0; i < 2; ++i) c.set_output(i, {axes[i].size()});
}

void BroadcastGradientArgsCpu(KernelContext& k) {
  const auto& axes = k.Memo([&] { return GradientAxes(k.input(0).ToInts(), k.input(1).ToInts()); });
  for (int i = 0; i < 2; ++i) SetIntOutput(k, i, axes[i]);
}

}  // namespace

void RegisterShapeOps(OpRegistry& registry) {
  constexpr std::string_view kOutType = "out_type: {int32, int64} = int32";
  registry.Define("Shape")
      .Input("input: T")
      .Output("output: out_type")
      .Attr("T: type")
      .Attr(kOutType)
      .Shape(ShapeShape)
      .Cpu(ShapeCpu)
      .ReadsOnlyShapes();
  registry.Define("ShapeN")
      .Input("input: N * T")
      .Output("output: N * out_type")
      .Attr("N: int >= 1")
      .Attr("T: type")
      .Attr(kOutType)
      .Shape(ShapeShape)
      .Cpu(ShapeCpu)
      .ReadsOnlyShapes();
  registry.DefineLike("Size", "Shape").Shape(CountShape<false>).Cpu(CountCpu<false>);
  registry.Define("Rank")
      .Input("input: T")
      .Output("output: int32")
      .Attr("T: type")
      .Shape(CountShape<true>)
      .Cpu(CountCpu<true>)
      .ReadsOnlyShapes();

  const auto view = [&](std::string_view op, std::string_view input, ShapeFn shape) {
    return registry.Define(op)
        .Input(input)
        .Output("output: T")
        .Attr("T: type")
        .Shape(shape)
        .Cpu(ReshapeCpu)
        .View()
        .MovesValues();
  };
  view("Reshape", "tensor: T", ReshapeShape).Input("shape: Tshape").Attr("Tshape: {int32, int64} = int32");
  view("ExpandDims", "input: T", ExpandDimsShape).Input("dim: Tdim").Attr("Tdim: {int32, int64} = int32");
  view("Squeeze", "input: T", SqueezeShape).Attr("squeeze_dims: list(int) >= 0 = []");
  registry.Define("Bitcast")
      .Input("input: T")
      .Output("output: type")
      .Attr("T: {numbertype, quantizedtype}")
      .Attr("type: {numbertype, quantizedtype}")
      .Shape(BitcastShape)
      .Cpu(BitcastCpu);

  registry.Define("BroadcastArgs")
      .Input("s0: T")
      .Input("s1: T")
      .Output("r0: T")
      .Attr("T: {int32, int64} = int32")
      .Shape(BroadcastArgsShape)
      .Cpu(BroadcastArgsCpu);
  registry.DefineLike("BroadcastGradientArgs", "BroadcastArgs")
      .Output("r1: T")
      .Shape(BroadcastGradientArgsShape)
      .Cpu(BroadcastGradientArgsCpu);
}

}  // namespace sluice::internal
