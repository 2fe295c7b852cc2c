// Conv2D and DepthwiseConv2dNative, their gradients, and the optimiser's fused forms.
#include <cstring>

#include "kernels/conv/conv_float.h"
#include "kernels/conv/generic.h"
#include "kernels/gemm/gemm_kernels.h"
#include "ops/linalg/fused.h"
#include "ops/linalg/packed_weights.h"
#include "ops/nn/canonical.h"
#include "ops/nn/into_channels.h"
#include "ops/nn/nn.h"
#include "ops/nn/window_attrs.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

enum class Kind : uint8_t { kGrouped, kDepthwise };

// The output's shape, for shapes of rank 4 in the op's format. Checks the attributes too.
PartialShape OutputShape(const Attrs& attrs, Kind kind, const PartialShape& input_in_format,
                         const PartialShape& filter) {
  const WindowAttrs window(attrs, attrs.Get<Dims>("strides"));
  if (window.strides()[0] != 1 || window.strides()[3] != 1 || window.dilations()[0] != 1 ||
      window.dilations()[3] != 1) {
    throw InvalidArgument("strides and dilations must be 1 for the batch and the channels, but are ",
                          attrs.Get<Dims>("strides"), " and ", attrs.Get<Dims>("dilations"));
  }
  const PartialShape input = ToChannelsLast(input_in_format, window.channels_first());
  const Dim channels = input.dim(3), filter_in = filter.dim(2);
  Dim out_channels = filter.dim(3);
  if (kind == Kind::kDepthwise) {
    if (!channels.CouldBe(filter_in)) {
      throw InvalidArgument("the filter ", filter, " is for ", filter_in, " channels, but the input ", input_in_format,
                            " has ", channels);
    }
    out_channels = ShapeContext::Merge(channels, filter_in) * out_channels;
  } else if (channels.known() && filter_in.known() && !channels.CouldBe(filter_in)) {
    if (filter_in.Is(0) || channels.Is(0) || channels.value() % filter_in.value() != 0) {
      throw InvalidArgument("the filter ", filter, " is for ", filter_in, " channels or a multiple, but the input ",
                            input_in_format, " has ", channels);
    }
    const int64_t groups = channels.value() / filter_in.value();
    if (out_channels.known() && out_channels.value() % groups != 0) {
      throw InvalidArgument("the filter's ", out_channels, " output channels don't divide into ", groups, " groups");
    }
  }
  return FromChannelsLast({input.dim(0), window.OutputSize(0, input.dim(1), filter.dim(0)),
                           window.OutputSize(1, input.dim(2), filter.dim(1)), out_channels},
                          window.channels_first());
}

template <Kind kKind>
PartialShape ForwardShape(ShapeContext& c) {
  return OutputShape(c.attrs(), kKind, c.InputOfRank(0, 4), c.InputOfRank(1, 4));
}

// Checks input 2, the output's gradient, against the convolution, and returns all that is known of its shape.
PartialShape CheckedGradient(ShapeContext& c, Kind kind, const PartialShape& input, const PartialShape& filter) {
  const PartialShape output = OutputShape(c.attrs(), kind, input, filter), gradient = c.InputOfRank(2, 4);
  if (!output.CouldBe(gradient)) {
    throw InvalidArgument("out_backprop must have the shape of the convolution of ", input, " with ", filter,
                          ", which is ", output, ", but has ", gradient);
  }
  return ShapeContext::Merge(output, gradient);
}

template <Kind kKind>
void BackpropInputShape(ShapeContext& c) {
  const PartialShape filter = c.InputOfRank(1, 4);
  PartialShape input = c.InputAsShape(0);
  if (kKind == Kind::kGrouped && input.rank() == 2) {  // Just the height and the width.
    input = FromChannelsLast({c.InputOfRank(2, 4).dim(0), input.dim(0), input.dim(1), filter.dim(2)},
                             ChannelsFirst(c.attrs()));
  }
  input = ShapeContext::WithRank(input, 4);
  c.set_output(0, input.WithDim(0, CheckedGradient(c, kKind, input, filter).dim(0)));
}

template <Kind kKind>
void BackpropFilterShape(ShapeContext& c) {
  const PartialShape filter = ShapeContext::WithRank(c.InputAsShape(1), 4);
  CheckedGradient(c, kKind, c.InputOfRank(0, 4), filter);
  c.set_output(0, filter);
}

struct ConvPlan {
  ConvShape shape;
  bool channels_first;
  Shape sums;  // The forward output's, channels last.
};

const ConvPlan& Plan(KernelContext& k, Kind kind, const Shape& input_in_format, const Shape& filter) {
  return k.Memo([&] {
    const ConvShape s = ResolveConvolution(k.attrs(), kind == Kind::kDepthwise, input_in_format, filter);
    return ConvPlan{s, ChannelsFirst(k.attrs()), {s.batch, s.y.output, s.x.output, s.out_channels}};
  });
}

// Neither empty operand has anything to add to `result`.
bool ZeroIfEmpty(const Tensor& a, const Tensor& b, Tensor& result) {
  if (a.size() > 0 && b.size() > 0) return false;
  std::memset(result.mutable_data(), 0, result.byte_size());
  return true;
}

// `filter` is input 1, which is prepared once if it stays the same from run to run.
void ConvolveFloats(KernelContext& k, const ConvShape& s, const Tensor& input, const Tensor& filter,
                    const ImageView& output, const Epilogue& epilogue) {
  const auto lasting = [](int64_t floats) { return Tensor(DType::kFloat, {floats}); };
  const auto passing = [&](int64_t floats) { return k.Allocate(DType::kFloat, {floats}); };
  ConvAlgorithm algorithm = ChooseAlgorithm(s);
  const FilterView view = FilterView::Of(s, filter.values<float>().data());
  const PackedForm form{PackedForm::kFilter, static_cast<uint64_t>(s.groups) << 8 | static_cast<uint64_t>(algorithm)};
  const float* kept = PackedWeights(k, 1, form, [&] { return PrepareFilter(algorithm, s, view, {k.pool(), lasting}); });
  // A filter that changes may be learning. Winograd's rounding would then stir up the exact zeros and ties of a flat
  // image, by which Relu and MaxPool route their gradients.
  if (!kept && algorithm == ConvAlgorithm::kWinograd) algorithm = ConvAlgorithm::kDirect;
  const Tensor fresh = kept ? Tensor() : PrepareFilter(algorithm, s, view, {k.pool(), passing});
  Convolve(algorithm, s, input.values<float>().data(), kept ? kept : fresh.values<float>().data(), output, epilogue,
           {k.pool(), passing});
}

template <Kind kKind>
void ForwardCpu(KernelContext& k) {
  const ConvPlan& plan = Plan(k, kKind, k.input(0).shape(), k.input(1).shape());
  ComputeCanonical(k, 0, plan.channels_first, [&](Tensor& output) {
    const Tensor input = CanonicalInput(k, 0, plan.channels_first), filter = CanonicalInput(k, 1);
    if (ZeroIfEmpty(input, filter, output)) return;
    if (output.dtype() != DType::kFloat)
      return ConvolveGeneric(plan.shape, ConvPart::kOutput, input, filter, output, k.pool());
    ConvolveFloats(k, plan.shape, input, filter, ImageView::Of(plan.shape, output.mutable_values<float>().data()), {});
  });
}

template <Kind kKind>
void FusedCpu(KernelContext& k) {
  const ConvPlan& plan = Plan(k, kKind, k.input(0).shape(), k.input(1).shape());
  ComputeFused(k, EpilogueForm(k.attrs()), plan.sums, [&](float* output, const Epilogue& epilogue) {
    const ConvShape& s = plan.shape;
    if (plan.sums.size() == 0) return;
    if (k.input(0).size() > 0) return ConvolveFloats(k, s, k.input(0), k.input(1), ImageView::Of(s, output), epilogue);
    const Tensor zeros = Tensor::Zeros(DType::kFloat, {s.out_channels});
    for (int64_t at = 0; at < s.output_size(); at += s.out_channels) {
      BestGemmKernels().finish(zeros.values<float>().data(), s.out_channels, epilogue.At(at, 0), output + at);
    }
  });
}

void IntoChannelsShape(ShapeContext& c) {
  const PartialShape sums = ForwardShape<Kind::kGrouped>(c);
  CheckEpilogue(c, sums);
  SetWholeShape(c, sums, c.attr<int64_t>("addends") > 0);
}

// The whole image comes in place of an addend.
void IntoChannelsCpu(KernelContext& k) {
  const ConvShape& s = Plan(k, Kind::kGrouped, k.input(0).shape(), k.input(1).shape()).shape;
  const EpilogueForm form(k.attrs());
  float* first = TakeOverWhole(k, form.adds);
  if (k.input(0).size() == 0 || s.output_size() == 0) return;
  const int64_t pixel = k.output_shape(0).dim(3), row = s.x.output * pixel;
  ConvolveFloats(k, s, k.input(0), k.input(1), {first, s.y.output * row, row, pixel}, form.Of(k));
}

// The gradient of `kPart`, from the convolution's other operand and the gradient of its output.
template <Kind kKind, ConvPart kPart>
void BackpropCpu(KernelContext& k) {
  constexpr bool kOfInput = kPart == ConvPart::kInput;
  const ConvPlan& plan = kOfInput ? Plan(k, kKind, k.output_shape(0), k.input(1).shape())
                                  : Plan(k, kKind, k.input(0).shape(), k.output_shape(0));
  ComputeCanonical(k, 0, kOfInput && plan.channels_first, [&](Tensor& result) {
    const Tensor other = kOfInput ? CanonicalInput(k, 1) : CanonicalInput(k, 0, plan.channels_first);
    const Tensor gradient = CanonicalInput(k, 2, plan.channels_first);
    if (ZeroIfEmpty(other, gradient, result)) return;
    if (result.dtype() != DType::kFloat) return ConvolveGeneric(plan.shape, kPart, other, gradient, result, k.pool());
    const auto allocate = [&](int64_t floats) { return k.Allocate(DType::kFloat, {floats}); };
    const auto backprop = kOfInput ? ConvolveBackpropInput : ConvolveBackpropFilter;
    backprop(plan.shape, other.values<float>().data(), gradient.values<float>().data(),
             result.mutable_values<float>().data(), {k.pool(), allocate});
  });
}

template <Kind kKind>
void RegisterKind(OpRegistry& registry, const std::string& name) {
  const auto define = [&](const char* suffix, std::initializer_list<const char*> inputs, bool takes_integers) {
    OpBuilder op = registry.Define(name + suffix);
    for (const char* input : inputs) op.Input(input);
    if (kKind == Kind::kGrouped) op.Attr("use_cudnn_on_gpu: bool = true");
    return op.Output("output: T")
        .Attr(kKind == Kind::kGrouped && takes_integers ? "T: {floattype, int32}" : "T: floattype")
        .Attr("strides: list(int)")
        .Attr("padding: {'SAME', 'VALID', 'EXPLICIT'}")
        .Attr("explicit_paddings: list(int) = []")
        .Attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'")
        .Attr("dilations: list(int) = [1, 1, 1, 1]");
  };
  define("", {"input: T", "filter: T"}, true)
      .Shape([](ShapeContext& c) { c.set_output(0, ForwardShape<kKind>(c)); })
      .Cpu(ForwardCpu<kKind>);
  define("BackpropInput", {"input_sizes: int32", "filter: T", "out_backprop: T"}, true)
      .Shape(BackpropInputShape<kKind>)
      .Cpu(BackpropCpu<kKind, ConvPart::kInput>);
  define("BackpropFilter", {"input: T", "filter_sizes: int32", "out_backprop: T"}, false)
      .Shape(BackpropFilterShape<kKind>)
      .Cpu(BackpropCpu<kKind, ConvPart::kFilter>);
  WithEpilogue(registry.DefineLike("_" + name + "WithEpilogue", name))
      .Attr("data_format: {'NHWC'} = 'NHWC'")
      .Shape([](ShapeContext& c) { SetFusedShape(c, ForwardShape<kKind>(c)); })
      .Cpu(FusedCpu<kKind>);
}

Attrs ToAttrs(const ops::ConvOptions& o) {
  Attrs attrs = {{"strides", InFormat(o.strides, o.data_format)},
                 {"padding", PaddingName(o.padding)},
                 {"dilations", InFormat(o.dilations, o.data_format)},
                 {"data_format", FormatName(o.data_format)}};
  if (o.explicit_padding) {
    const auto [top, bottom, left, right] = *o.explicit_padding;
    const Dims before = InFormat({top, left}, o.data_format, 0), after = InFormat({bottom, right}, o.data_format, 0);
    Dims pads;
    for (int axis = 0; axis < 4; ++axis) pads.push_back(before[axis]), pads.push_back(after[axis]);
    attrs.Set("padding", "EXPLICIT").Set("explicit_paddings", pads);
  }
  return attrs;
}

}  // namespace

void RegisterConvOps(OpRegistry& registry) {
  RegisterKind<Kind::kGrouped>(registry, "Conv2D");
  RegisterKind<Kind::kDepthwise>(registry, "DepthwiseConv2dNative");
  IntoChannels(registry.DefineLike("_Conv2DIntoChannels", "_Conv2DWithEpilogue"))
      .Shape(IntoChannelsShape)
      .Cpu(IntoChannelsCpu);
  RegisterCopyIntoChannels(registry);
}

}  // namespace internal

namespace ops {

using internal::ToAttrs;

Output Conv2D(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options) {
  return s.Apply("Conv2D", {input, filter}, ToAttrs(options));
}

Output Conv2DBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter, const Input& out_backprop,
                           const ConvOptions& options) {
  return s.Apply("Conv2DBackpropInput", {input_sizes, filter, out_backprop}, ToAttrs(options));
}

Output Conv2DBackpropFilter(const Scope& s, const Input& input, const Input& filter_sizes, const Input& out_backprop,
                            const ConvOptions& options) {
  return s.Apply("Conv2DBackpropFilter", {input, filter_sizes, out_backprop}, ToAttrs(options));
}

Output DepthwiseConv2dNative(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options) {
  return s.Apply("DepthwiseConv2dNative", {input, filter}, ToAttrs(options));
}

Output DepthwiseConv2dNativeBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter,
                                          const Input& out_backprop, const ConvOptions& options) {
  return s.Apply("DepthwiseConv2dNativeBackpropInput", {input_sizes, filter, out_backprop}, ToAttrs(options));
}

Output DepthwiseConv2dNativeBackpropFilter(const Scope& s, const Input& input, const Input& filter_sizes,
                                           const Input& out_backprop, const ConvOptions& options) {
  return s.Apply("DepthwiseConv2dNativeBackpropFilter", {input, filter_sizes, out_backprop}, ToAttrs(options));
}

}  // namespace ops
}  // namespace sluice
