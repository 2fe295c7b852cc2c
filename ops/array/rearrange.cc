// Ops that put the same elements in another order, or repeat them.
#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/math/complex.h"

namespace sluice::internal {
namespace {

// A kernel that is one strided copy of input 0.
template <StridedCopy (*kPlan)(const KernelContext&)>
void CopyCpu(KernelContext& k) {
  ViewOrCopy(k, k.input(0), k.Memo([&] { return kPlan(k); }));
}

// Input 0, whose rank is the length of the vector that is input 1.
PartialShape WithEntryForEachAxis(ShapeContext& c, std::string_view name) {
  const Dim count = c.InputOfRank(1, 1).dim(0);
  if (!count.CouldBe(c.input(0).rank())) {
    throw InvalidArgument("'", name, "' needs an entry for each axis of ", c.input(0), ", but has ", count);
  }
  return c.Merge(c.input(0), PartialShape::OfRank(count.value()));
}

void CheckPermutation(const Dims& axes) {
  Dims seen(axes.size());
  for (const int64_t axis : axes) {
    if (axis < 0 || axis >= axes.size() || seen[axis]++)
      throw InvalidArgument("'perm' must name each axis once, but is ", axes);
  }
}

void TransposeShape(ShapeContext& c) {
  const PartialShape x = WithEntryForEachAxis(c, "perm");
  const std::optional<Dims> permutation = c.ints(1);
  if (!permutation) return c.set_output(0, PartialShape::OfRank(x.rank()));
  CheckPermutation(*permutation);
  Dims dims = *permutation;
  for (int64_t& axis : dims) axis = x.dims()[axis];
  c.set_output(0, dims);
}

StridedCopy PlanTranspose(const KernelContext& k) {
  return StridedCopy::Transposing(k.input(0).shape(), k.input(1).ToInts());
}

void ConjugateTransposeCpu(KernelContext& k) {
  if (!IsComplex(k.output_type(0))) return CopyCpu<PlanTranspose>(k);
  PlanTranspose(k).Run(k.input(0), k.output(0), k.pool());
  Conjugate(k.output(0), k.output(0), k.pool());
}

void InvertPermutationShape(ShapeContext& c) { c.set_output(0, c.InputOfRank(0, 1)); }

void InvertPermutationCpu(KernelContext& k) {
  Dispatch<IndexTypes>(k.output_type(0), [&]<typename T>() {
    const std::span<T> inverse = k.output(0).mutable_values<T>();
    std::ranges::fill(inverse, -1);
    for (T i = 0; const T x : k.input(0).values<T>()) {
      if (x < 0 || x >= std::ssize(inverse))
        throw InvalidArgument("x[", i, "] = ", x, " is not in [0, ", inverse.size(), ")");
      if (std::exchange(inverse[x], i++) >= 0) throw InvalidArgument(x, " appears twice in the permutation");
    }
  });
}

void TileShape(ShapeContext& c) {
  const PartialShape x = WithEntryForEachAxis(c, "multiples"), multiples = c.InputAsShape(1);
  if (!x.has_rank()) return;
  Dims dims = x.dims();
  for (int axis = 0; axis < x.rank(); ++axis) dims[axis] = (x.dim(axis) * multiples.dim(axis)).value();
  c.set_output(0, dims);
}

StridedCopy PlanTile(const KernelContext& k) {
  const Shape& x = k.input(0).shape();
  if (k.output_shape(0).size() == 0) return StridedCopy::Gathering({0}, {{1}});
  const Dims multiples = k.input(1).ToInts(), strides = x.strides();
  Dims sizes;
  Layout from;
  for (int axis = 0; axis < x.rank(); ++axis) {
    sizes.append(Dims{multiples[axis], x.dim(axis)});
    from.strides.append(Dims{0, strides[axis]});
  }
  return StridedCopy::Gathering(sizes, from);
}

void BroadcastToShape(ShapeContext& c) {
  c.InputOfRank(1, 1);
  const PartialShape shape = c.InputAsShape(1), both = c.Broadcast(c.input(0), shape);
  if (!both.CouldBe(shape)) throw InvalidArgument("the shape ", c.input(0), " can't be broadcast to ", shape);
  c.set_output(0, c.Merge(both, shape));
}

StridedCopy PlanBroadcastTo(const KernelContext& k) {
  const Dims& sizes = k.output_shape(0).dims();
  return StridedCopy::Gathering(sizes, BroadcastLayout(k.input(0).shape(), sizes));
}

// For each axis, whether to reverse it. The first Reverse gives just that, and the second a list of axes.
Dims ReversedAxes(const Tensor& axes, int rank) {
  if (axes.dtype() == DType::kBool) {
    if (axes.size() != rank) throw InvalidArgument("'dims' needs ", rank, " entries, but has ", axes.size());
    return axes.Cast(DType::kInt32).ToInts();
  }
  Dims reversed(rank);
  for (const int64_t axis : axes.ToInts()) {
    if (reversed[ShapeContext::Axis(axis, rank)]++) throw InvalidArgument("axis ", axis, " is given twice");
  }
  return reversed;
}

void ReverseShape(ShapeContext& c) {
  c.InputOfRank(1, 1);
  const Tensor* axes = c.value(1);
  if (axes && c.input(0).rank() > 0) ReversedAxes(*axes, c.input(0).rank());
  UnchangedShape(c);
}

StridedCopy PlanReverse(const KernelContext& k) {
  const Shape& x = k.input(0).shape();
  const Dims reversed = x.rank() > 0 ? ReversedAxes(k.input(1), x.rank()) : Dims();
  Layout from{x.strides()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!reversed[axis]) continue;
    from.offset += (x.dim(axis) - 1) * from.strides[axis];
    from.strides[axis] *= -1;
  }
  return StridedCopy::Gathering(x.dims(), from);
}

void ReverseSequenceShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  const Dim count = c.InputOfRank(1, 1).dim(0);
  const int64_t time = c.attr<int64_t>("seq_dim"), batch = c.attr<int64_t>("batch_dim");
  if (time < 0 || batch < 0 || time == batch || (x.has_rank() && std::max(time, batch) >= x.rank())) {
    throw InvalidArgument("seq_dim and batch_dim must be two axes of ", x, ", but are ", time, " and ", batch);
  }
  if (!x.has_rank()) return;
  if (!count.CouldBe(x.dim(batch)))
    throw InvalidArgument("there are ", x.dim(batch), " sequences, but ", count, " lengths");
  c.set_output(0, x.WithDim(batch, c.Merge(count, x.dim(batch))));
}

void ReverseSequenceCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const int64_t time = k.attr<int64_t>("seq_dim"), batch = k.attr<int64_t>("batch_dim");
  const Indices lengths(k, 1);
  lengths.CheckBelow(x.dim(time) + 1, "seq_lengths");
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Dims strides = x.shape().strides();
  const int64_t width = strides[std::max(time, batch)];
  const int64_t time_stride = strides[time] / width, batch_stride = strides[batch] / width;
  k.pool().ParallelFor(x.size() / width, 60 + width / 2, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t step = row / time_stride % x.dim(time), length = lengths[row / batch_stride % x.dim(batch)];
      const int64_t from = step < length ? row + (length - 1 - 2 * step) * time_stride : row;
      GatherRows(x.dtype(), x.data(), {&from, 1}, width, MutableAt(out, row * width));
    }
  });
}

}  // namespace

void RegisterRearrangeOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view first, std::string_view second, ShapeFn shape,
                          KernelFn kernel) {
    return registry.Define(op)
        .Input(first)
        .Input(second)
        .Output(op == "Transpose" ? "y: T" : "output: T")
        .Attr("T: type")
        .Shape(shape)
        .Cpu(kernel)
        .MovesValues();
  };
  define("Transpose", "x: T", "perm: Tperm", TransposeShape, CopyCpu<PlanTranspose>)
      .Attr("Tperm: {int32, int64} = int32");
  registry.DefineLike("ConjugateTranspose", "Transpose").Cpu(ConjugateTransposeCpu);
  define("Tile", "input: T", "multiples: Tmultiples", TileShape, CopyCpu<PlanTile>)
      .Attr("Tmultiples: {int32, int64} = int32");
  define("BroadcastTo", "input: T", "shape: Tidx", BroadcastToShape, CopyCpu<PlanBroadcastTo>)
      .Attr("Tidx: {int32, int64} = int32");
  define("Reverse", "tensor: T", "dims: bool", ReverseShape, CopyCpu<PlanReverse>);
  define("ReverseV2", "tensor: T", "axis: Tidx", ReverseShape, CopyCpu<PlanReverse>)
      .Attr("Tidx: {int32, int64} = int32");
  define("ReverseSequence", "input: T", "seq_lengths: Tlen", ReverseSequenceShape, ReverseSequenceCpu)
      .Attr("seq_dim: int")
      .Attr("batch_dim: int = 0")
      .Attr("Tlen: {int32, int64} = int64");
  registry.Define("InvertPermutation")
      .Input("x: T")
      .Output("y: T")
      .Attr("T: {int32, int64} = int32")
      .Shape(InvertPermutationShape)
      .Cpu(InvertPermutationCpu);
}

}  // namespace sluice::internal
