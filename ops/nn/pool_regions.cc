// Pooling of volumes, and max pooling that tells where each maximum was.
#include "kernels/conv/pool.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "ops/nn/regions.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// Both shapes have the op's format.
PartialShape Pooled(const ShapeContext& c, const PartialShape& input_in_format) {
  const Sliding sliding(c.attrs(), input_in_format.rank());
  const PartialShape input = ToChannelsLast(input_in_format, sliding.channels_first());
  return FromChannelsLast(sliding.OutputShape(input, sliding.Spatial("ksize"), input.dim(-1)),
                          sliding.channels_first());
}

template <int kRank>
void PooledShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, Pooled(c, c.InputOfRank(0, kRank)));
}

// Inputs 1 and 2 have the shape of the output.
template <int kRank>
void MaxGradShape(ShapeContext& c) {
  const PartialShape input = c.InputOfRank(0, kRank);
  for (const int i : {1, 2}) CheckGradientShape(c, i, Pooled(c, input));
  c.set_output(0, input);
}

// Input `kGradient` has the shape of the input, and the other of the output.
template <int kRank, int kGradient>
void MaxGradGradShape(ShapeContext& c) {
  const PartialShape input = c.Merge(c.InputOfRank(0, kRank), c.input(kGradient));
  c.set_output(0, c.Merge(Pooled(c, input), c.input(3 - kGradient)));
}

void AvgGradShape(ShapeContext& c) {
  const PartialShape input = c.WithRank(c.InputAsShape(0), 5);
  CheckGradientShape(c, 1, Pooled(c, input));
  c.set_output(0, input);
}

Tensor Operand(KernelContext& k, int i) { return CanonicalInput(k, i, ChannelsFirst(k.attrs())); }
void Compute(KernelContext& k, FunctionRef<void(Tensor&)> compute) {
  ComputeCanonical(k, 0, ChannelsFirst(k.attrs()), compute);
}

std::vector<int64_t> Winners(KernelContext& k) {
  const Tensor x = Operand(k, 0);
  return PoolRegions(k, x.shape()).Winners(x);
}

void TakeAt(const Tensor& values, std::span<const int64_t> places, Tensor& out) {
  GatherRows(values.dtype(), values.data(), places, 1, out.mutable_data());
}

// A volume is pooled as a batch of slices, and along its depth as images whose pixels are whole slices.
struct VolumePooling {
  VolumePooling(const KernelContext& k, const Shape& volume) {
    const Sliding sliding(k.attrs(), volume.rank());
    const auto [z, y, x] = sliding.Resolve(volume, sliding.Spatial("ksize"));
    slices = {volume.dim(0) * z.input, y, x, volume.dim(4)};
    depths = {volume.dim(0), z, {}, y.output * x.output * volume.dim(4)};
  }
  Tensor NewPooledSlices(KernelContext& k, DType dtype) const {
    return k.Allocate(dtype, {slices.batch, depths.channels});
  }

  PoolShape slices, depths;
};

template <Pooling kPooling>
void PoolCpu(KernelContext& k) {
  Compute(k, [&](Tensor& y) {
    const Tensor x = Operand(k, 0);
    const VolumePooling volume(k, x.shape());
    Tensor slices = volume.NewPooledSlices(k, y.dtype());
    Pool(kPooling, volume.slices, x, {}, slices, k.pool());
    Pool(kPooling, volume.depths, slices, {}, y, k.pool());
  });
}

void AvgGradCpu(KernelContext& k) {
  Compute(k, [&](Tensor& dx) {
    if (k.input(1).size() == 0) return FillWithZeros(dx, k.pool());
    const VolumePooling volume(k, dx.shape());
    Tensor slices = volume.NewPooledSlices(k, dx.dtype());
    Pool(Pooling::kMeanGrad, volume.depths, {}, Operand(k, 1), slices, k.pool());
    Pool(Pooling::kMeanGrad, volume.slices, {}, slices, dx, k.pool());
  });
}

// Unlike TensorFlow's other max pools, this one gives a whole gradient to each of several equal maxima.
void MaxGradCpu(KernelContext& k) {
  Compute(k, [&](Tensor& dx) {
    PoolRegions(k, dx.shape()).MaxGradientToTies(Operand(k, 0), Operand(k, 1), Operand(k, 2), dx);
  });
}

void MaxGradGradCpu(KernelContext& k) {
  Compute(k, [&](Tensor& y) { TakeAt(Operand(k, 2), Winners(k), y); });
}

// Unless the op includes the batch, an argmax counts from the start of its own image.
void WithArgmaxCpu(KernelContext& k) {
  if (k.output(0).size() == 0) return void(k.output(1));
  std::vector<int64_t> winners = Winners(k);
  TakeAt(k.input(0), winners, k.output(0));
  if (!k.attr<bool>("include_batch_in_index")) {
    for (int64_t& winner : winners) winner %= k.input(0).shape().size(1, 4);
  }
  k.set_output(1, Tensor::OfInts(k.output_type(1), winners).Reshaped(k.output_shape(1)));
}

std::vector<int64_t> GivenWinners(KernelContext& k) {
  const Indices argmax(k, 2);
  const bool whole_batch = k.attr<bool>("include_batch_in_index");
  const int64_t limit = k.input(0).shape().size(whole_batch ? 0 : 1, 4), each = argmax.shape().size(1, 4);
  argmax.CheckBelow(limit, "argmax");
  std::vector<int64_t> winners(argmax.begin(), argmax.end());
  for (int64_t i = 0; i < argmax.size() && !whole_batch; ++i) winners[i] += i / each * limit;
  return winners;
}

void GradWithArgmaxCpu(KernelContext& k) {
  Compute(k, [&](Tensor& dx) { SumAt(Operand(k, 1), GivenWinners(k), dx, k.pool()); });
}

}  // namespace

void RegisterRegionPoolOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, Specs inputs, Specs attrs, ShapeFn shape, KernelFn kernel) {
    return Define(registry, op, inputs, {"output: T"}, attrs)
        .Attr("ksize: list(int)")
        .Attr("strides: list(int)")
        .Attr("padding: {'SAME', 'VALID'}")
        .Shape(shape)
        .Cpu(kernel);
  };
  const Specs volumes = {"T: floattype = float", "data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'"};
  define("AvgPool3D", {"input: T"}, volumes, PooledShape<5>, PoolCpu<Pooling::kMean>);
  define("AvgPool3DGrad", {"orig_input_shape: int32", "grad: T"}, volumes, AvgGradShape, AvgGradCpu)
      .Is(Trait::kGradient);
  define("MaxPool3D", {"input: T"}, volumes, PooledShape<5>, PoolCpu<Pooling::kMax>);
  define("MaxPool3DGrad", {"orig_input: TInput", "orig_output: TInput", "grad: T"}, volumes, MaxGradShape<5>,
         MaxGradCpu)
      .Is(Trait::kGradient)
      .Attr("T: {half, bfloat16, float} = float")
      .Attr("TInput: {half, bfloat16, float} = float");
  define("MaxPool3DGradGrad", {"orig_input: T", "orig_output: T", "grad: T"}, volumes, MaxGradGradShape<5, 2>,
         MaxGradGradCpu)
      .Is(Trait::kGradient);

  const Specs indexed = {"T: realnumbertype", "Targmax: {int32, int64} = int64",
                         "include_batch_in_index: bool = false"};
  define("MaxPoolWithArgmax", {"input: T"}, indexed, PooledShape<4>, WithArgmaxCpu).Output("argmax: Targmax");
  define("MaxPoolGradWithArgmax", {"input: T", "grad: T", "argmax: Targmax"}, indexed, MaxGradShape<4>,
         GradWithArgmaxCpu);
  define("MaxPoolGradGradWithArgmax", {"input: T", "grad: T", "argmax: Targmax"}, indexed, MaxGradGradShape<4, 1>,
         [](KernelContext& k) { TakeAt(k.input(1), GivenWinners(k), k.output(0)); })
      .Is(Trait::kGradient);
}

}  // namespace sluice::internal
