// Joining tensors along an axis, and cutting them apart.
#include <algorithm>
#include <numeric>

#include "core/device.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

// Whole and parts are all matrices here: a row for each index before the axis, and the parts side by side.

void Join(KernelContext& k, int first, int count, FunctionRef<int64_t()> axis) {
  constexpr int64_t kTile = 4096;
  const Shape& shape = k.output_shape(0);
  if (count == 1) return k.set_output(0, k.input(first).Reshaped(shape));
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const auto& widths = k.Memo([&] {
    const int64_t rows = shape.size(0, ShapeContext::Axis(axis(), shape.rank()));
    Dims plan;
    for (int i = 0; i < count; ++i) plan.push_back(k.input(first + i).size() / rows);
    return plan;
  });
  const int64_t total = std::accumulate(widths.begin(), widths.end(), int64_t{0});
  const auto copy = [&](int64_t row, int64_t rows, int64_t begin, int64_t end) {
    for (int64_t i = 0, column = 0; i < count && column < end; column += widths[i++]) {
      const int64_t from = std::max(begin, column), width = std::min(end, column + widths[i]) - from;
      if (width <= 0) continue;
      CopyMatrix(out.dtype(), At(k.input(first + i), row * widths[i] + from - column), widths[i],
                 MutableAt(out, row * total + from), total, rows, width);
    }
  };
  const int64_t rows = out.size() / total;
  if (Device* device = TensorAccess::device(out)) {
    const auto bytes = static_cast<int64_t>(SizeOf(out.dtype()));
    std::vector<MatrixCopy> copies;
    for (int64_t i = 0, column = 0; i < count; column += widths[i++]) {
      const int64_t width = widths[i] * bytes;
      if (width > 0)
        copies.push_back({k.input(first + i).data(), MutableAt(out, column), width, rows, width, total * bytes});
    }
    return device->CopyMatrices(copies);
  }
  if (out.size() <= kTile) return copy(0, rows, 0, total);
  // Each tile of the result is finished before the next, so that it goes to memory once.
  const int64_t band = std::max<int64_t>(1, kTile / total), strips = (total + kTile - 1) / kTile;
  k.pool().ParallelFor((rows + band - 1) / band * strips, kTile / 2, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t row = tile / strips * band, column = tile % strips * kTile;
      copy(row, std::min(band, rows - row), column, std::min(total, column + kTile));
    }
  });
}

void CutOnDevice(KernelContext& k, const Tensor& x, int64_t rows) {
  const auto stride = static_cast<int64_t>(x.byte_size()) / rows;
  std::vector<MatrixCopy> copies;
  for (int64_t i = 0, column = 0; i < k.num_outputs(); column += k.output_shape(i++).size() / rows) {
    if (!k.needs_output(i)) continue;
    Tensor& part = k.output(i);
    const auto width = static_cast<int64_t>(part.byte_size()) / rows;
    if (width > 0) copies.push_back({At(x, column), part.mutable_data(), width, rows, stride, width});
  }
  TensorAccess::device(x)->CopyMatrices(copies);
}

void Cut(KernelContext& k, const Tensor& x, FunctionRef<int64_t()> axis) {
  if (TensorAccess::device(x) && k.num_outputs() > 1) {
    const int64_t rows = x.shape().size(0, ShapeContext::Axis(axis(), x.rank()));
    if (rows > 1) return CutOnDevice(k, x, rows);
  }
  const auto& copies = k.Memo([&] {
    const int64_t rows = std::max<int64_t>(1, x.shape().size(0, ShapeContext::Axis(axis(), x.rank())));
    std::vector<StridedCopy> plan;
    plan.reserve(k.num_outputs());
    for (int64_t i = 0, column = 0; i < k.num_outputs(); ++i) {
      const int64_t width = k.output_shape(i).size() / rows;
      plan.push_back(StridedCopy::Gathering({rows, width}, {{x.size() / rows, 1}, column}));
      column += width;
    }
    return plan;
  });
  for (int i = 0; i < k.num_outputs(); ++i) {
    if (k.needs_output(i)) ViewOrCopy(k, x, copies[i], i);
  }
}

template <bool kAxisIsFirst>
void ConcatShape(ShapeContext& c) {
  const int count = c.num_inputs() - 1, first = kAxisIsFirst ? 1 : 0;
  const std::optional<int64_t> given = c.int_scalar(kAxisIsFirst ? 0 : count);
  int rank = -1;
  for (int i = first; i < first + count; ++i) rank = std::max(rank, c.input(i).rank());
  if (rank == 0) throw InvalidArgument("scalars can't be concatenated; use Pack");
  PartialShape shape = PartialShape::OfRank(rank);
  if (!given || rank < 0) return c.set_output(0, shape);
  const int axis = c.Axis(*given, rank);
  Dim total = 0;
  for (int i = first; i < first + count; ++i) {
    const PartialShape& x = c.input(i);
    if ((x.has_rank() && x.rank() != rank) || !x.WithDim(axis, {}).CouldBe(shape)) {
      throw InvalidArgument("values may differ only along axis ", axis, ", but value ", i - first, " has shape ", x,
                            " and the others ", shape);
    }
    shape = c.Merge(shape, x.WithDim(axis, {}));
    total = total + x.dim(axis);
  }
  c.set_output(0, shape.WithDim(axis, total));
}

template <bool kAxisIsFirst>
void ConcatCpu(KernelContext& k) {
  const int count = k.num_inputs() - 1;
  Join(k, kAxisIsFirst ? 1 : 0, count, [&] { return k.input(kAxisIsFirst ? 0 : count).ToInt(); });
}

void ConcatOffsetShape(ShapeContext& c) {
  c.InputOfRank(0, 0);
  PartialShape shape = {-1};
  for (int i = 1; i < c.num_inputs(); ++i) shape = c.Merge(shape, c.InputOfRank(i, 1));
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, shape);
}

void ConcatOffsetCpu(KernelContext& k) {
  const Dims first = k.input(1).ToInts();
  const int axis = ShapeContext::Axis(k.input(0).ToInt(), first.size());
  Dims offset(first.size());
  for (int i = 0; i < k.num_outputs(); ++i) {
    const Dims shape = k.input(i + 1).ToInts();
    for (int other = 0; other < shape.size(); ++other) {
      if (other == axis || shape[other] == first[other]) continue;
      throw InvalidArgument("the shapes ", first, " and ", shape, " may differ only along axis ", axis);
    }
    SetIntOutput(k, i, offset);
    offset[axis] = (Dim(offset[axis]) + shape[axis]).value();
  }
}

void PackShape(ShapeContext& c) {
  PartialShape shape = c.input(0);
  for (int i = 1; i < c.num_inputs(); ++i) shape = c.Merge(shape, c.input(i));
  if (shape.has_rank())
    c.set_output(0, shape.WithNewDim(c.Axis(c.attr<int64_t>("axis"), shape.rank() + 1), c.num_inputs()));
}

void PackCpu(KernelContext& k) {
  Join(k, 0, k.num_inputs(), [&] { return k.attr<int64_t>("axis"); });
}

void UnpackShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  if (!x.has_rank()) return;
  const int axis = c.Axis(c.attr<int64_t>("axis"), x.rank());
  if (!x.dim(axis).CouldBe(c.num_outputs())) {
    throw InvalidArgument("wanted ", c.num_outputs(), " parts along axis ", axis, ", but the shape is ", x);
  }
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, x.WithoutDim(axis));
}

void UnpackCpu(KernelContext& k) {
  Cut(k, k.input(0), [&] { return k.attr<int64_t>("axis"); });
}

void SplitShape(ShapeContext& c) {
  const PartialShape& x = c.input(1);
  c.InputOfRank(0, 0);
  const std::optional<int64_t> given = c.int_scalar(0);
  PartialShape part = PartialShape::OfRank(x.rank());
  if (given && x.has_rank()) {
    const int axis = c.Axis(*given, x.rank());
    if (x.dim(axis).known() && x.dim(axis).value() % c.num_outputs() != 0) {
      throw InvalidArgument("axis ", axis, " of ", x, " can't be split into ", c.num_outputs(), " equal parts");
    }
    part = x.WithDim(axis, x.dim(axis) / c.num_outputs());
  }
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, part);
}

void SplitCpu(KernelContext& k) {
  Cut(k, k.input(1), [&] { return k.input(0).ToInt(); });
}

// Gives the size of -1, if there is one, whatever is left of `total`.
Dims CompleteSizes(Dims sizes, Dim total) {
  const auto open = std::ranges::count(sizes, -1);
  if (open > 1 || std::ranges::min(sizes) < -1)
    throw InvalidArgument("only one size may be -1, and none less, but they are ", sizes);
  Dim sum = 0;
  for (const int64_t size : sizes) sum = sum + std::max<int64_t>(size, 0);
  if (total.known() && (open ? sum.value() > total.value() : sum.value() != total.value())) {
    throw InvalidArgument("the sizes ", sizes, " don't add up to ", total);
  }
  std::ranges::replace(sizes, -1, (total - sum).value());
  return sizes;
}

void SplitVShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  if (!c.InputOfRank(1, 1).dim(0).CouldBe(c.num_outputs())) {
    throw InvalidArgument("wanted ", c.num_outputs(), " sizes, but found ", c.input(1).dim(0));
  }
  const std::optional<int64_t> given = c.int_scalar(2);
  std::optional<Dims> sizes = c.ints(1);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, PartialShape::OfRank(x.rank()));
  if (!given || !x.has_rank()) return;
  const int axis = c.Axis(*given, x.rank());
  if (sizes) sizes = CompleteSizes(*sizes, x.dim(axis));
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, x.WithDim(axis, sizes ? (*sizes)[i] : -1));
}

void SplitVCpu(KernelContext& k) {
  Cut(k, k.input(0), [&] { return k.input(2).ToInt(); });
}

}  // namespace

void RegisterJoinOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, ShapeFn shape, KernelFn kernel) {
    return registry.Define(op).Attr("T: type").Shape(shape).Cpu(kernel).MovesValues();
  };
  define("ConcatV2", ConcatShape<false>, ConcatCpu<false>)
      .Input("values: N * T")
      .Input("axis: Tidx")
      .Output("output: T")
      .Attr("N: int >= 1")
      .Attr("Tidx: {int32, int64} = int32");
  define("Concat", ConcatShape<true>, ConcatCpu<true>)
      .Input("concat_dim: int32")
      .Input("values: N * T")
      .Output("output: T")
      .Attr("N: int >= 1");
  define("Pack", PackShape, PackCpu)
      .Input("values: N * T")
      .Output("output: T")
      .Attr("N: int >= 1")
      .Attr("axis: int = 0");
  define("Unpack", UnpackShape, UnpackCpu)
      .Input("value: T")
      .Output("output: num * T")
      .Attr("num: int >= 0")
      .Attr("axis: int = 0");
  define("Split", SplitShape, SplitCpu)
      .Input("split_dim: int32")
      .Input("value: T")
      .Output("output: num_split * T")
      .Attr("num_split: int >= 1");
  define("SplitV", SplitVShape, SplitVCpu)
      .Input("value: T")
      .Input("size_splits: Tlen")
      .Input("split_dim: int32")
      .Output("output: num_split * T")
      .Attr("num_split: int >= 1")
      .Attr("Tlen: {int8, int32, int64} = int64");
  registry.Define("ConcatOffset")
      .Input("concat_dim: int32")
      .Input("shape: N * shape_type")
      .Output("offset: N * shape_type")
      .Attr("N: int >= 2")
      .Attr("shape_type: {int32, int64} = int32")
      .Shape(ConcatOffsetShape)
      .Cpu(ConcatOffsetCpu);
}

}  // namespace sluice::internal
