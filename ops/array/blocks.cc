// Ops that move blocks of space into the channels or the batch, and back. Each pair is one copy, run either way.
#include "ops/array/padding.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

Dim Divided(Dim size, Dim block, std::string_view what) {
  if (size.known() && block.known() && size.value() % block.value() != 0) {
    throw InvalidArgument(what, " is ", size, ", which isn't a multiple of ", block);
  }
  return size / block;
}

struct ImageAxes {
  explicit ImageAxes(const Attrs& attrs) {
    if (attrs.Get<std::string>("data_format") == "NCHW") *this = {2, 3, 1};
  }
  ImageAxes(int height, int width, int depth) : height(height), width(width), depth(depth) {}

  int height = 1, width = 2, depth = 3;
};

template <bool kToDepth>
void DepthShape(ShapeContext& c) {
  const PartialShape x = c.InputOfRank(0, 4);
  const Dim block = c.attr<int64_t>("block_size");
  const auto [h, w, d] = ImageAxes(c.attrs());
  if (kToDepth) {
    c.set_output(0, x.WithDim(h, Divided(x.dim(h), block, "the height"))
                        .WithDim(w, Divided(x.dim(w), block, "the width"))
                        .WithDim(d, x.dim(d) * block * block));
  } else {
    c.set_output(0, x.WithDim(h, x.dim(h) * block)
                        .WithDim(w, x.dim(w) * block)
                        .WithDim(d, Divided(x.dim(d), block * block, "the depth")));
  }
}

template <bool kToDepth>
void DepthCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const StridedCopy& copy = k.Memo([&] {
    const Shape &wide = kToDepth ? k.input(0).shape() : out.shape(),
                &deep = kToDepth ? out.shape() : k.input(0).shape();
    const int64_t block = k.attr<int64_t>("block_size");
    const auto [h, w, d] = ImageAxes(k.attrs());
    const Dims a = wide.strides(), b = deep.strides();
    const int64_t channels = wide.dim(d);
    const Dims sizes = {deep.dim(0), deep.dim(h), block, deep.dim(w), block, channels};
    const Layout in_wide{{a[0], block * a[h], a[h], block * a[w], a[w], a[d]}};
    const Layout in_deep{{b[0], b[h], block * channels * b[d], b[w], channels * b[d], b[d]}};
    return kToDepth ? StridedCopy(sizes, in_wide, in_deep) : StridedCopy(sizes, in_deep, in_wide);
  });
  copy.Run(k.input(0), out, k.pool());
}

// The first SpaceToBatch and BatchToSpace have square blocks, and one input less.
Dims SquareBlock(const Attrs& attrs) { return Dims(2, attrs.Get<int64_t>("block_size")); }

template <bool kToBatch>
void BatchShape(ShapeContext& c) {
  const bool is_square = c.num_inputs() == 2;
  const PartialShape x = is_square ? c.InputOfRank(0, 4) : c.input(0);
  const Dim axes = is_square ? 2 : c.InputOfRank(1, 1).dim(0);
  const std::optional<Dims> block = is_square ? SquareBlock(c.attrs()) : c.ints(1);
  const std::optional<Dims> margins = ReadPaddings(c, c.num_inputs() - 1, axes);
  if (!x.has_rank() || !axes.known()) return c.set_output(0, PartialShape::OfRank(x.rank()));
  if (axes.value() >= x.rank()) throw InvalidArgument("the shape ", x, " has no ", axes, " axes after the batch");
  Dims dims = x.dims();
  Dim blocks = 1;
  for (int i = 0; i < axes.value(); ++i) {
    if (block && (*block)[i] < 1) throw InvalidArgument("the sizes of a block must be positive, but are ", *block);
    const Dim side = block ? (*block)[i] : -1,
              margin = margins ? Dim((*margins)[2 * i]) + (*margins)[2 * i + 1] : Dim();
    dims[i + 1] =
        (kToBatch ? Divided(x.dim(i + 1) + margin, side, "a padded size") : x.dim(i + 1) * side - margin).value();
    blocks = blocks * side;
  }
  dims[0] = (kToBatch ? x.dim(0) * blocks : Divided(x.dim(0), blocks, "the batch")).value();
  c.set_output(0, dims);
}

// A copy for each place in the block, of the elements that aren't margin.
std::vector<StridedCopy> PlanBatch(const KernelContext& k, bool to_batch) {
  const Shape &space = to_batch ? k.input(0).shape() : k.output_shape(0),
              &batch = to_batch ? k.output_shape(0) : k.input(0).shape();
  const Dims block = k.num_inputs() == 2 ? SquareBlock(k.attrs()) : k.input(1).ToInts();
  const Dims margins = k.input(k.num_inputs() - 1).ToInts();
  std::vector<StridedCopy> copies;
  for (int64_t place = 0; place < batch.dim(0) / space.dim(0); ++place) {
    Dims sizes = space.dims();
    Layout in_space{space.strides()}, in_batch{batch.strides()};
    in_batch.offset = place * space.dim(0) * in_batch.strides[0];
    int64_t rest = place;
    for (int i = block.size() - 1; i >= 0; rest /= block[i--]) {
      const int64_t side = block[i], shift = rest % side - margins[2 * i];  // Block j holds index j * side + shift.
      const int64_t first = (side - 1 - shift) / side, start = first * side + shift;
      sizes[i + 1] = (space.dim(i + 1) - start + side - 1) / side;
      in_batch.offset += first * in_batch.strides[i + 1];
      in_space.offset += start * in_space.strides[i + 1];
      in_space.strides[i + 1] *= side;
    }
    copies.emplace_back(sizes, to_batch ? in_space : in_batch, to_batch ? in_batch : in_space);
  }
  return copies;
}

template <bool kToBatch>
void BatchCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  Tensor& out = k.output(0);
  if (out.size() > x.size()) FillWithZeros(out, k.pool());
  if (x.size() == 0 || out.size() == 0) return;
  for (const StridedCopy& copy : k.Memo([&] { return PlanBatch(k, kToBatch); })) copy.Run(x, out, k.pool());
}

}  // namespace

void RegisterBlockOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, ShapeFn shape, KernelFn kernel) {
    return registry.Define(op).Input("input: T").Output("output: T").Attr("T: type").Shape(shape).Cpu(kernel);
  };
  define("SpaceToDepth", DepthShape<true>, DepthCpu<true>)
      .Attr("block_size: int >= 2")
      .Attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'");
  registry.DefineLike("DepthToSpace", "SpaceToDepth").Shape(DepthShape<false>).Cpu(DepthCpu<false>);
  define("SpaceToBatchND", BatchShape<true>, BatchCpu<true>)
      .Input("block_shape: Tblock_shape")
      .Input("paddings: Tpaddings")
      .Attr("Tblock_shape: {int32, int64} = int32")
      .Attr("Tpaddings: {int32, int64} = int32");
  define("BatchToSpaceND", BatchShape<false>, BatchCpu<false>)
      .Input("block_shape: Tblock_shape")
      .Input("crops: Tcrops")
      .Attr("Tblock_shape: {int32, int64} = int32")
      .Attr("Tcrops: {int32, int64} = int32");
  define("SpaceToBatch", BatchShape<true>, BatchCpu<true>)
      .Input("paddings: Tpaddings")
      .Attr("Tpaddings: {int32, int64} = int32")
      .Attr("block_size: int >= 2");
  define("BatchToSpace", BatchShape<false>, BatchCpu<false>)
      .Input("crops: Tidx")
      .Attr("Tidx: {int32, int64} = int32")
      .Attr("block_size: int >= 2");
}

}  // namespace sluice::internal
