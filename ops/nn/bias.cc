// BiasAdd and its gradient, and L2Loss.
#include <algorithm>

#include "core/copy.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/vector/channels.h"
#include "ops/math/broadcast.h"
#include "ops/math/reduce.h"
#include "ops/math/reducer.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

int ChannelAxis(const Attrs& attrs) { return ChannelsFirst(attrs) ? 1 : -1; }

void BiasAddShape(ShapeContext& c) {
  const PartialShape value = ShapeContext::WithRankAtLeast(c.input(0), 2), bias = c.InputOfRank(1, 1);
  const int axis = ChannelAxis(c.attrs());
  if (!value.dim(axis).CouldBe(bias.dim(0))) {
    throw InvalidArgument("the bias must have one value for each of the ", value.dim(axis), " channels of ", value,
                          ", but has shape ", bias);
  }
  c.set_output(0, value.WithDim(axis, ShapeContext::Merge(value.dim(axis), bias.dim(0))));
}

// How many neighbouring elements share a channel.
int64_t RunLength(const KernelContext& k) {
  return ChannelsFirst(k.attrs()) ? k.input(0).shape().size(2, k.input(0).rank()) : 1;
}

void BiasAddCpu(KernelContext& k) {
  const Tensor &value = k.input(0), &bias = k.input(1);
  const int64_t size = value.size(), channels = bias.size(), run = RunLength(k);
  const void* input = value.data();
  Tensor& output = k.OutputReusing(0, {0});
  if (size == 0) return;
  if (output.dtype() == DType::kFloat && run == 1) {
    return MapChannels({static_cast<const float*>(input), size / channels, channels},
                       {.epilogue = {.bias = bias.values<float>().data()}}, output.mutable_values<float>().data(),
                       k.pool());
  }
  BroadcastLoop& add = k.Memo([&] {
    const Shape shapes[] = {{size / (channels * run), channels, run}, {channels, 1}};
    return BroadcastLoop(ElementFunction::Of("Add", output.dtype()), shapes, shapes[0]);
  });
  add.Run({input, bias.data()}, output.mutable_data(), k.pool());
}

void BiasAddGradCpu(KernelContext& k) {
  ComputeCanonical(k, 0, false, [&](Tensor& output) {
    const int64_t channels = output.size(), run = RunLength(k);
    if (output.dtype() == DType::kFloat) {
      const Tensor x = CanonicalInput(k, 0, run > 1);
      const int64_t rows = x.size() / channels;
      if (rows > 0 && rows <= 256 && x.size() <= 1 << 16) {  // Few enough for float32 to sum, on one thread.
        return VectorReduceLoops(Reduction::kSum, DType::kFloat)
            .each_column(x.data(), rows, channels, channels, output.mutable_data());
      }
      const ChannelSums totals = SumChannels({x.values<float>().data(), rows, channels}, nullptr, nullptr, k.pool());
      return void(std::copy_n(totals.sums.begin(), channels, output.mutable_values<float>().begin()));
    }
    const Tensor x = CanonicalInput(k, 0);
    const Shape shape = {run == 0 ? 0 : x.size() / (channels * run), channels, run};
    const Tensor sums = Reducer(Reduction::kSum, false, x.dtype(), shape, {0, 2}, output.shape())(k, x);
    CopyElements(sums, 0, output, 0, channels);
  });
}

void L2LossCpu(KernelContext& k) {
  const Tensor t = CanonicalInput(k, 0);
  double total = 0;
  Dispatch<TypeList<float, double>>(t.dtype(), [&]<typename T>() {
    constexpr int64_t kBlock = 4096;  // Short enough for float32 to sum.
    std::vector<T> squares(CeilDiv(t.size(), kBlock));
    k.pool().ParallelFor(std::ssize(squares), kBlock / 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const T* block = t.values<T>().data() + i * kBlock;
        BestGemmKernels<T>().dots(block, 0, 1, block, 0, 1, std::min(kBlock, t.size() - i * kBlock), &squares[i]);
      }
    });
    for (const T sum : squares) total += sum;
  });
  k.set_output(0, Tensor::Scalar(total / 2).Cast(k.output_type(0)));
}

}  // namespace

void RegisterBiasOps(OpRegistry& registry) {
  registry.Define("BiasAdd")
      .Input("value: T")
      .Input("bias: T")
      .Output("output: T")
      .Attr("T: numbertype")
      .Attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'")
      .Images({"value", "output"})
      .Shape(BiasAddShape)
      .Cpu(BiasAddCpu);
  registry.DefineAlias("BiasAddV1", "BiasAdd").WithoutAttr("data_format").Images({});
  registry.Define("BiasAddGrad")
      .Is(Trait::kGradient)
      .Images({"out_backprop"})
      .Input("out_backprop: T")
      .Output("output: T")
      .Attr("T: numbertype")
      .Attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'")
      .Shape([](ShapeContext& c) {
        c.set_output(0, {ShapeContext::WithRankAtLeast(c.input(0), 2).dim(ChannelAxis(c.attrs()))});
      })
      .Cpu(BiasAddGradCpu);
  registry.Define("L2Loss").Input("t: T").Output("output: T").Attr("T: floattype").Shape(ScalarShape).Cpu(L2LossCpu);
}

}  // namespace internal

Output ops::BiasAdd(const Scope& s, const Input& value, const Input& bias, DataFormat data_format) {
  return s.Apply("BiasAdd", {value, bias}, {{"data_format", internal::FormatName(data_format)}});
}

Output ops::L2Loss(const Scope& s, const Input& t) { return s.Apply("L2Loss", {t}); }

}  // namespace sluice
