#include "ops/nn/into_channels.h"

#include <algorithm>

#include "core/copy.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void CopyCpu(KernelContext& k) {
  float* to = TakeOverWhole(k, true);
  const Tensor& piece = k.input(0);
  const float* from = piece.values<float>().data();
  const int64_t width = piece.dim(3), stride = k.output_shape(0).dim(3);
  k.pool().ParallelFor(piece.shape().size(0, 3), 4 + width / 2, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) std::copy_n(from + pixel * width, width, to + pixel * stride);
  });
}

}  // namespace

OpBuilder IntoChannels(OpBuilder op) { return op.Attr("first_channel: int >= 0").Attr("channels: int >= 1"); }

void SetWholeShape(ShapeContext& c, const PartialShape& piece, bool has_whole) {
  const int64_t channels = c.attr<int64_t>("channels");
  if (piece.dim(3).value() > channels - c.attr<int64_t>("first_channel")) {
    throw InvalidArgument("the piece ", piece, " doesn't fit in ", channels, " channels");
  }
  const PartialShape own = piece.WithDim(3, channels), whole = has_whole ? c.input(c.num_inputs() - 1) : own;
  if (!own.CouldBe(whole)) {
    throw InvalidArgument("images that are concatenated may differ only in their channels, but this one has shape ",
                          piece, " and the whole ", whole);
  }
  c.set_output(0, c.Merge(own, whole));
}

float* TakeOverWhole(KernelContext& k, bool has_whole) {
  const int last = k.num_inputs() - 1;
  Tensor& whole = has_whole ? k.OutputReusing(0, {last}) : k.output(0);
  if (has_whole && whole.data() != k.input(last).data()) CopyElements(k.input(last), 0, whole, 0, whole.size());
  return whole.mutable_values<float>().data() + (whole.size() > 0 ? k.attr<int64_t>("first_channel") : 0);
}

void RegisterCopyIntoChannels(OpRegistry& registry) {
  IntoChannels(registry.Define("_CopyIntoChannels").Is(Trait::kPlanOnly))
      .Input("piece: float")
      .Input("whole: float")
      .Output("output: float")
      .Shape([](ShapeContext& c) { SetWholeShape(c, c.InputOfRank(0, 4), true); })
      .Cpu(CopyCpu);
}

}  // namespace sluice::internal
