// Conv2D and DepthwiseConv2dNative, their gradients, and the optimiser's fused forms.
#include <cstring>

#include "core/convert.h"
#include "core/copy.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/generic.h"
#include "kernels/gemm/gemm_kernels.h"
#include "ops/common/strided_copy.h"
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

ConvShape Resolve(const PrepareContext& p, Kind kind, const Shape& input_in_format, const Shape& filter) {
  return ResolveConvolution(p.attrs(), kind == Kind::kDepthwise, input_in_format, filter);
}

// Neither empty operand has anything to add to `result`.
bool ZeroIfEmpty(const Tensor& a, const Tensor& b, Tensor& result) {
  if (a.size() > 0 && b.size() > 0) return false;
  std::memset(result.mutable_data(), 0, result.byte_size());
  return true;
}

// The convolution of input 0 with input 1, whose filter is prepared once if it stays the same from run to run.
template <typename T>
class Convolution {
 public:
  Convolution(PrepareContext& p, Kind kind) : s_(Resolve(p, kind, p.input_shape(0), p.input_shape(1))) {
    const bool empty = p.input_shape(0).size() == 0 || p.input_shape(1).size() == 0 || s_.output_size() == 0;
    if (empty) return;
    algorithm_ = ChooseAlgorithm<T>(s_, p.has_value(1) ? FilterUse::kManyTimes : FilterUse::kOnce);
    if (algorithm_ == ConvAlgorithm::kDirect && s_.groups == 1) {
      prepared_filter_ = PackedMatrix(p, 1, MatrixViewOf<T>::RowMajor(nullptr, s_.patch_size(), s_.out_channels));
      return;
    }
    const PackedForm form{PackedForm::kFilter,
                          static_cast<uint64_t>(s_.groups) << 8 | static_cast<uint64_t>(algorithm_)};
    prepared_filter_ = PackedWeights<T>(p, 1, form, [&](const T* filter) {
      const auto allocate = [](int64_t count) { return Tensor(kDTypeOf<T>, {count}); };
      return PrepareFilter(algorithm_, s_, FilterViewOf<T>::Of(s_, filter), {p.pool(), allocate});
    });
  }

  const ConvShape& shape() const { return s_; }
  Shape sums() const { return {s_.batch, s_.y.output, s_.x.output, s_.out_channels}; }

  // The tensors are of T, channels last, and not empty.
  void Run(KernelContext& k, const Tensor& input, const Tensor& filter, const ImageViewOf<T>& output,
           const EpilogueOf<T>& epilogue) const {
    const auto allocate = [&](int64_t count) { return k.Allocate(kDTypeOf<T>, {count}); };
    const Workspace work{k.pool(), allocate};
    const FilterViewOf<T> plain = FilterViewOf<T>::Of(s_, filter.values<T>().data());
    const Tensor fresh = prepared_filter_ ? Tensor() : PrepareFilter(algorithm_, s_, plain, work);
    const T* prepared = prepared_filter_ ? prepared_filter_ : fresh.values<T>().data();
    Convolve(algorithm_, s_, input.values<T>().data(), {plain, prepared}, output, epilogue, work);
  }

 private:
  ConvShape s_;
  ConvAlgorithm algorithm_ = ConvAlgorithm::kDirect;
  const T* prepared_filter_ = nullptr;
};

template <typename T>
Kernel::Run PrepareForwardOf(PrepareContext& p, Kind kind) {
  return [conv = Convolution<T>(p, kind), channels_first = ChannelsFirst(p.attrs())](KernelContext& k) {
    ComputeCanonical(k, 0, channels_first, [&](Tensor& output) {
      const Tensor input = CanonicalInput(k, 0, channels_first), filter = CanonicalInput(k, 1);
      if (ZeroIfEmpty(input, filter, output)) return;
      conv.Run(k, input, filter, ImageViewOf<T>::Of(conv.shape(), output.mutable_values<T>().data()), {});
    });
  };
}

template <Kind kKind>
Kernel::Run PrepareForward(PrepareContext& p) {
  if (p.output_type(0) == DType::kDouble) return PrepareForwardOf<double>(p, kKind);
  if (IsFloating(p.output_type(0))) return PrepareForwardOf<float>(p, kKind);
  return [s = Resolve(p, kKind, p.input_shape(0), p.input_shape(1)),
          channels_first = ChannelsFirst(p.attrs())](KernelContext& k) {
    ComputeCanonical(k, 0, channels_first, [&](Tensor& output) {
      const Tensor input = CanonicalInput(k, 0, channels_first), filter = CanonicalInput(k, 1);
      if (!ZeroIfEmpty(input, filter, output)) ConvolveGeneric(s, ConvPart::kOutput, input, filter, output, k.pool());
    });
  };
}

template <typename T>
void RunWithEpilogue(KernelContext& k, const Convolution<T>& conv, const Tensor& input, T* output,
                     const EpilogueOf<T>& epilogue) {
  const ConvShape& s = conv.shape();
  if (s.output_size() == 0) return;
  if (input.size() > 0) return conv.Run(k, input, k.input(1), ImageViewOf<T>::Of(s, output), epilogue);
  const Tensor zeros = Tensor::Zeros(kDTypeOf<T>, {s.out_channels});
  for (int64_t at = 0; at < s.output_size(); at += s.out_channels) {
    BestGemmKernels<T>().finish(zeros.values<T>().data(), s.out_channels, epilogue.At(at, 0), output + at);
  }
}

// Only a GPU's plan has channels first here, and the CPU takes such a node only if cuDNN won't.
void RunFusedWithChannelsFirst(KernelContext& k, const Convolution<float>& conv, const EpilogueForm& form) {
  Tensor last = k.Allocate(DType::kFloat, conv.sums());
  Epilogue epilogue = form.Of(k);
  const Activation activation = std::exchange(epilogue.activation, {});
  RunWithEpilogue(k, conv, CanonicalInput(k, 0, true), last.mutable_values<float>().data(), epilogue);
  Tensor sums = k.Allocate(DType::kFloat, FromChannelsLast(last.shape(), true).ToShape());
  StridedCopy::Transposing(last.shape(), {0, 3, 1, 2}).Run(last, sums, k.pool());
  k.set_output(0, form.adds ? BroadcastSum(k, sums, k.input(k.num_inputs() - 1)) : sums);
  float* data = k.output(0).mutable_values<float>().data();
  BestGemmKernels().finish(data, k.output(0).size(), {.activation = activation}, data);
}

template <typename T>
Kernel::Run PrepareFusedOf(PrepareContext& p, Kind kind) {
  return [conv = Convolution<T>(p, kind), form = EpilogueForm(p.attrs())](KernelContext& k) {
    ComputeFused<T>(k, form, conv.sums(), [&](T* output, const EpilogueOf<T>& epilogue) {
      RunWithEpilogue(k, conv, k.input(0), output, epilogue);
    });
  };
}

template <Kind kKind>
Kernel::Run PrepareFused(PrepareContext& p) {
  if (ChannelsFirst(p.attrs())) {
    return [conv = Convolution<float>(p, kKind), form = EpilogueForm(p.attrs())](KernelContext& k) {
      RunFusedWithChannelsFirst(k, conv, form);
    };
  }
  return p.output_type(0) == DType::kDouble ? PrepareFusedOf<double>(p, kKind) : PrepareFusedOf<float>(p, kKind);
}

void IntoChannelsShape(ShapeContext& c) {
  const PartialShape sums = ForwardShape<Kind::kGrouped>(c);
  CheckEpilogue(c, sums);
  SetWholeShape(c, sums, c.attr<int64_t>("addends") > 0);
}

// The whole image comes in place of an addend.
Kernel::Run PrepareIntoChannels(PrepareContext& p) {
  return [conv = Convolution<float>(p, Kind::kGrouped), form = EpilogueForm(p.attrs())](KernelContext& k) {
    const ConvShape& s = conv.shape();
    float* first = TakeOverWhole(k, form.adds);
    if (k.input(0).size() == 0 || s.output_size() == 0) return;
    const int64_t pixel = k.output_shape(0).dim(3), row = s.x.output * pixel;
    conv.Run(k, k.input(0), k.input(1), {first, s.y.output * row, row, pixel}, form.Of(k));
  };
}

// The gradient of `kPart`, from the convolution's other operand and the gradient of its output.
template <ConvPart kPart>
void Backprop(KernelContext& k, const ConvShape& s, bool channels_first) {
  constexpr bool kOfInput = kPart == ConvPart::kInput;
  ComputeCanonical(k, 0, kOfInput && channels_first, [&](Tensor& result) {
    const Tensor other = kOfInput ? CanonicalInput(k, 1) : CanonicalInput(k, 0, channels_first);
    const Tensor gradient = CanonicalInput(k, 2, channels_first);
    if (ZeroIfEmpty(other, gradient, result)) return;
    // The fast methods pad the gradient with zeros, which an infinite tap would turn into NaN.
    const bool pads = s.y.Span(1) > s.y.stride || s.x.Span(1) > s.x.stride;
    if (kOfInput && pads && IsFloating(result.dtype()) && !AllFinite(other)) {
      Tensor exact = k.Allocate(DType::kDouble, result.shape());
      ConvolveGeneric(s, kPart, other.Cast(DType::kDouble), gradient.Cast(DType::kDouble), exact, k.pool());
      return ConvertElements(DType::kDouble, exact.data(), result.dtype(), result.mutable_data(), result.size());
    }
    const auto allocate = [&](int64_t count) { return k.Allocate(result.dtype(), {count}); };
    ConvolveOnce(s, kPart, other, gradient, result, {k.pool(), allocate});
  });
}

template <Kind kKind, ConvPart kPart>
Kernel::Run PrepareBackprop(PrepareContext& p) {
  const ConvShape s = kPart == ConvPart::kInput ? Resolve(p, kKind, p.output_shape(0), p.input_shape(1))
                                                : Resolve(p, kKind, p.input_shape(0), p.output_shape(0));
  return [s, channels_first = ChannelsFirst(p.attrs())](KernelContext& k) { Backprop<kPart>(k, s, channels_first); };
}

// Each output pixel meets every weight once.
template <ConvPart kPart>
double ConvolutionWork(const KernelContext& k) {
  const Shape& filter = kPart == ConvPart::kFilter ? k.output_shape(0) : k.input(1).shape();
  const Shape& output = kPart == ConvPart::kOutput ? k.output_shape(0) : k.input(2).shape();
  const int64_t pixels = output.size() / std::max<int64_t>(output.dim(ChannelsFirst(k.attrs()) ? 1 : 3), 1);
  return static_cast<double>(pixels) * static_cast<double>(filter.size());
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
  const std::string fused = "_" + name + "WithEpilogue";
  define("", {"input: T", "filter: T"}, true)
      .Images({"input", "output"})
      .Weights({"filter"})
      .WithEpilogue(fused)
      .Shape([](ShapeContext& c) { c.set_output(0, ForwardShape<kKind>(c)); })
      .MultiplyAdds(ConvolutionWork<ConvPart::kOutput>)
      .Cpu(PrepareForward<kKind>);
  define("BackpropInput", {"input_sizes: int32", "filter: T", "out_backprop: T"}, true)
      .Images({"out_backprop", "output"}, {"input_sizes"})
      .Shape(BackpropInputShape<kKind>)
      .MultiplyAdds(ConvolutionWork<ConvPart::kInput>)
      .Cpu(PrepareBackprop<kKind, ConvPart::kInput>);
  // The op above is no part of a gradient in a network that uses it as a transposed convolution.
  define("BackpropFilter", {"input: T", "filter_sizes: int32", "out_backprop: T"}, false)
      .Is(Trait::kGradient)
      .Images({"input", "out_backprop"})
      .Shape(BackpropFilterShape<kKind>)
      .MultiplyAdds(ConvolutionWork<ConvPart::kFilter>)
      .Cpu(PrepareBackprop<kKind, ConvPart::kFilter>);
  WithEpilogue(registry.DefineLike(fused, name))
      .Images({"input", "addend", "output"})
      .Shape([](ShapeContext& c) { SetFusedShape(c, ForwardShape<kKind>(c), ChannelsFirst(c.attrs()) ? 1 : -1); })
      .Cpu(PrepareFused<kKind>);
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
    for (int axis = 0; axis < 4; ++axis) {
      pads.push_back(before[axis]);
      pads.push_back(after[axis]);
    }
    attrs.Set("padding", "EXPLICIT").Set("explicit_paddings", pads);
  }
  return attrs;
}

}  // namespace

void RegisterConvOps(OpRegistry& registry) {
  RegisterKind<Kind::kGrouped>(registry, "Conv2D");
  RegisterKind<Kind::kDepthwise>(registry, "DepthwiseConv2dNative");
  IntoChannels(registry.DefineLike("_Conv2DIntoChannels", "_Conv2DWithEpilogue"))
      .WithEpilogue("")
      .Attr("data_format: {'NHWC'} = 'NHWC'")
      .Shape(IntoChannelsShape)
      .Cpu(PrepareIntoChannels);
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
