// Conv3D and its gradients. Laying the slices under each window side by side, as more channels, makes it a 2-D
// convolution, for which there are tuned kernels.
#include "kernels/conv/conv.h"
#include "kernels/conv/generic.h"
#include "ops/common/accumulate.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "ops/nn/sliding.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// All three shapes have rank 5, and the op's format.
PartialShape OutputShape(const Attrs& attrs, const PartialShape& input_in_format, const PartialShape& filter) {
  const Sliding sliding(attrs, 5);
  const PartialShape input = ToChannelsLast(input_in_format, sliding.channels_first());
  const int64_t channels = input.dim(4).value(), group_in = filter.dim(3).value(), outputs = filter.dim(4).value();
  if (!input.dim(4).CouldBe(group_in) && (channels == 0 || group_in == 0 || channels % group_in != 0 ||
                                          std::max<int64_t>(outputs, 0) % (channels / group_in) != 0)) {
    throw InvalidArgument("the filter ", filter, " doesn't fit the channels of ", input_in_format);
  }
  return FromChannelsLast(sliding.OutputShape(input, filter, outputs), sliding.channels_first());
}

// The gradient ops take, in place of the operand that they differentiate by, its shape or any tensor of that shape.
template <ConvPart kPart>
void ConvolutionShape(ShapeContext& c) {
  const auto operand = [&](int i) {
    return c.WithRank(IsInteger(c.input_type(i)) ? c.InputAsShape(i) : c.input(i), 5);
  };
  const PartialShape input = operand(0), filter = operand(1), output = OutputShape(c.attrs(), input, filter);
  if (kPart != ConvPart::kOutput) CheckGradientShape(c, 2, output);
  if (kPart == ConvPart::kOutput) return c.set_output(0, output);
  c.set_output(0, kPart == ConvPart::kInput ? input : filter);
}

// The input is unfolded to [batch, depth of the output, height, width, groups, taps, channels of a group].
class Unfolding {
 public:
  Unfolding(KernelContext& k, const Shape& input, const Shape& filter) : k_(k), input_(input), filter_(filter) {
    const auto [z, y, x] = Sliding(k.attrs(), 5).Resolve(input, filter.dims());
    z_ = z;
    flat_ = {input.dim(0) * z.output, y, x, input.dim(4) * z.taps, filter.dim(4), input.dim(4) / filter.dim(3)};
    unfolded_ = {input.dim(0), z.output, y.input * x.input, flat_.groups, z.taps, filter.dim(3)};
  }

  void Convolve(const Tensor& input, const Tensor& filter, Tensor& output) {
    Compute(ConvPart::kOutput, Unfolded(input), Exchanged(filter, z_.taps), output);
  }

  void BackpropFilter(const Tensor& input, const Tensor& gradient, Tensor& result) {
    Tensor flat = k_.Allocate(result.dtype(), filter_);
    Compute(ConvPart::kFilter, Unfolded(input), gradient, flat);
    Exchange(flat, flat_.y.taps * flat_.x.taps, result);
  }

  void BackpropInput(const Tensor& filter, const Tensor& gradient, Tensor& result) {
    Tensor unfolded = k_.Allocate(result.dtype(), unfolded_), share = k_.Allocate(result.dtype(), input_);
    Compute(ConvPart::kInput, Exchanged(filter, z_.taps), gradient, unfolded);
    FillWithZeros(result, k_.pool());
    for (int64_t tap = 0; tap < z_.taps; ++tap) {
      FillWithZeros(share, k_.pool());
      TapCopy(tap, false).Run(unfolded, share, k_.pool());
      AddTo(result, share, k_.pool());
    }
  }

 private:
  // Between the slices that one tap reads and their places once unfolded.
  StridedCopy TapCopy(int64_t tap, bool unfolds) const {
    const Range outputs = z_.Outputs(tap);
    Dims sizes = unfolded_.dims();
    sizes[1] = std::max<int64_t>(outputs.size(), 0);
    sizes[4] = 1;
    const Dims from = input_.strides(), to = unfolded_.strides();
    const Layout slices{{from[0], from[1] * z_.stride, from[3], sizes[5], 0, 1},
                        z_.Input(outputs.begin, tap) * from[1]};
    const Layout places{to, outputs.begin * to[1] + tap * to[4]};
    return unfolds ? StridedCopy(sizes, slices, places) : StridedCopy(sizes, places, slices);
  }

  Tensor Unfolded(const Tensor& input) {
    if (z_.taps == 1 && z_.stride == 1) return input;
    Tensor unfolded = k_.Allocate(input.dtype(), unfolded_);
    if (z_.padded()) FillWithZeros(unfolded, k_.pool());
    for (int64_t tap = 0; tap < z_.taps; ++tap) TapCopy(tap, true).Run(input, unfolded, k_.pool());
    return unfolded;
  }

  // Exchanges a filter's taps in depth with those in height and width. `first` counts the ones that come first.
  void Exchange(const Tensor& from, int64_t first, Tensor& to) {
    const Shape blocks = {first, filter_.size(0, 3) / first, filter_.size(3, 5)};
    StridedCopy::Transposing(blocks, {1, 0, 2}).Run(from, to, k_.pool());
  }
  Tensor Exchanged(const Tensor& from, int64_t first) {
    Tensor to = k_.Allocate(from.dtype(), filter_);
    Exchange(from, first, to);
    return to;
  }

  void Compute(ConvPart part, const Tensor& first, const Tensor& second, Tensor& result) {
    const auto allocate = [&](int64_t count) { return k_.Allocate(result.dtype(), {count}); };
    ConvolveOnce(flat_, part, first, second, result, {k_.pool(), allocate});
  }

  KernelContext& k_;
  Shape input_, filter_, unfolded_;
  Window z_;
  ConvShape flat_;
};

template <ConvPart kPart>
void ConvolutionCpu(KernelContext& k) {
  const bool channels_first = ChannelsFirst(k.attrs());
  const auto operand = [&](int i) { return CanonicalInput(k, i, channels_first && i != 1); };
  ComputeCanonical(k, 0, channels_first && kPart != ConvPart::kFilter, [&](Tensor& result) {
    const Tensor a = operand(kPart == ConvPart::kInput ? 1 : 0), b = operand(kPart == ConvPart::kOutput ? 1 : 2);
    if (a.size() == 0 || b.size() == 0) return FillWithZeros(result, k.pool());
    if (kPart == ConvPart::kOutput) Unfolding(k, a.shape(), b.shape()).Convolve(a, b, result);
    if (kPart == ConvPart::kInput) Unfolding(k, result.shape(), a.shape()).BackpropInput(a, b, result);
    if (kPart == ConvPart::kFilter) Unfolding(k, a.shape(), result.shape()).BackpropFilter(a, b, result);
  });
}

template <ConvPart kPart>
double ConvolutionWork(const KernelContext& k) {
  const Shape& filter = kPart == ConvPart::kFilter ? k.output_shape(0) : k.input(1).shape();
  const Shape& output = kPart == ConvPart::kOutput ? k.output_shape(0) : k.input(2).shape();
  return static_cast<double>(output.size()) * static_cast<double>(filter.size(0, 4));
}

template <ConvPart kPart>
OpBuilder DefineConvolution(OpRegistry& registry, std::string_view op, Specs inputs) {
  return Define(registry, op, inputs, {"output: T"},
                {"T: floattype", "strides: list(int)", "padding: {'SAME', 'VALID'}",
                 "data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'", "dilations: list(int) = [1, 1, 1, 1, 1]"})
      .Shape(ConvolutionShape<kPart>)
      .MultiplyAdds(ConvolutionWork<kPart>)
      .Cpu(ConvolutionCpu<kPart>);
}

}  // namespace

void RegisterConv3DOps(OpRegistry& registry) {
  using enum ConvPart;
  DefineConvolution<kOutput>(registry, "Conv3D", {"input: T", "filter: T"});
  DefineConvolution<kInput>(registry, "Conv3DBackpropInput", {"input: T", "filter: T", "out_backprop: T"})
      .Is(Trait::kGradient);
  DefineConvolution<kFilter>(registry, "Conv3DBackpropFilter", {"input: T", "filter: T", "out_backprop: T"})
      .Is(Trait::kGradient);
  DefineConvolution<kInput>(registry, "Conv3DBackpropInputV2", {"input_sizes: Tshape", "filter: T", "out_backprop: T"})
      .Is(Trait::kGradient)
      .Attr("Tshape: {int32, int64} = int32");
  DefineConvolution<kFilter>(registry, "Conv3DBackpropFilterV2", {"input: T", "filter_sizes: int32", "out_backprop: T"})
      .Is(Trait::kGradient);
}

}  // namespace sluice::internal
