// Convolutions and their gradients: from TensorFlow's layouts and padding to cuDNN's, and back.
#include "gpu/libraries/conv_plan.h"
#include "ops/common/operands.h"
#include "ops/nn/canonical.h"
#include "ops/nn/window_attrs.h"

namespace sluice::internal::gpu {
namespace {

// cuDNN pads both sides alike. What is left over is added to a copy of the input.
struct Margins {
  explicit Margins(Window& w) {
    const int64_t span = w.Span(1);
    if (w.input + 2 * w.padding >= span && (w.input + 2 * w.padding - span) / w.stride + 1 == w.output) return;
    const int64_t needed_after = std::max<int64_t>(0, w.Span(w.output) - w.input - w.padding);
    const int64_t shared = std::min(w.padding, needed_after);
    before = w.padding - shared;
    w.input += before + needed_after - shared;
    w.padding = shared;
  }

  int64_t before = 0;
};

class Converter {
 public:
  // The op has `from_first` as its layout, and cuDNN is to be given `to_first`.
  Converter(KernelContext& k, const ConvShape& shape, bool from_first, bool to_first)
      : k_(k),
        original_(shape),
        padded_(shape),
        top_(padded_.y),
        left_(padded_.x),
        from_first_(from_first),
        to_first_(to_first) {}

  const ConvShape& shape() const { return padded_; }

  Tensor Allocate(Role role) const { return k_.Allocate(DType::kFloat, DnnShape(role)); }

  Tensor ToDnn(Role role, const Tensor& x) const {
    const Box box = BoxOf(role);
    const StridedCopy copy(box.sizes, box.ours, box.theirs);
    const bool has_margins = DnnShape(role).size() > x.size();
    if (!has_margins && IsSameOrder(box)) return Aligned(k_, x).Reshaped(DnnShape(role));
    Tensor converted = Allocate(role);
    if (has_margins) FillZeros(converted);
    copy.Run(x, converted, k_.pool());
    return converted;
  }

  void SetOutput(Role role, const Tensor& result) const {
    const Box box = BoxOf(role);
    const Shape& shape = k_.output_shape(0);
    if (result.size() == shape.size() && IsSameOrder(box)) return k_.set_output(0, result.Reshaped(shape));
    StridedCopy(box.sizes, box.theirs, box.ours).Run(result, k_.output(0), k_.pool());
  }

 private:
  // A tensor's elements by (image or output channel, row, column, channel), and where they lie on either side.
  struct Box {
    Dims sizes;
    Layout ours, theirs;
  };

  static Dims Sizes(Role role, const ConvShape& s) {
    if (role == Role::kFilter) return {s.out_channels, s.y.taps, s.x.taps, s.group_in()};
    if (role == Role::kInput) return {s.batch, s.y.input, s.x.input, s.in_channels};
    return {s.batch, s.y.output, s.x.output, s.out_channels};
  }

  static Dims Strides(const Dims& s, bool channels_first) {
    return channels_first ? Dims{s[3] * s[1] * s[2], s[2], 1, s[1] * s[2]} : Shape(s).strides();
  }

  static bool IsSameOrder(const Box& box) {
    for (int axis = 0; axis < 4; ++axis) {
      if (box.sizes[axis] > 1 && box.ours.strides[axis] != box.theirs.strides[axis]) return false;
    }
    return true;
  }

  Shape DnnShape(Role role) const { return FromChannelsLast(Sizes(role, padded_), to_first_).ToShape(); }

  Box BoxOf(Role role) const {
    const Dims s = Sizes(role, original_);
    Box box{s, {Strides(s, from_first_)}, {Strides(Sizes(role, padded_), to_first_)}};
    // TensorFlow's filters are [row, column, input channel, output channel], and a depthwise one reads the same.
    if (role == Role::kFilter) box.ours.strides = {1, s[2] * s[3] * s[0], s[3] * s[0], s[0]};
    if (role == Role::kInput)
      box.theirs.offset = top_.before * box.theirs.strides[1] + left_.before * box.theirs.strides[2];
    return box;
  }

  KernelContext& k_;
  ConvShape original_, padded_;
  Margins top_, left_;
  bool from_first_, to_first_;
};

// Inputs 0, 1 and 2 have the three roles in order, but for the one that is wanted.
template <Role kWanted>
void RunConv(KernelContext& k, const ConvShape& shape, bool channels_first) {
  constexpr int kFirst = kWanted == Role::kInput ? 1 : 0, kSecond = kWanted == Role::kOutput ? 1 : 2;
  if (ZeroIfEmpty(k, {kFirst, kSecond})) return;
  // cuDNN has more algorithms for channels first, so that is the layout to fall back on.
  for (const bool dnn_first : {channels_first, true}) {
    const Converter converter(k, shape, channels_first, dnn_first);
    DnnConvolution convolution{dnn_first, converter.shape()};
    for (const int i : {kFirst, kSecond}) convolution.tensors[i] = converter.ToDnn(static_cast<Role>(i), k.input(i));
    const Tensor& result = convolution.tensors[static_cast<int>(kWanted)] = converter.Allocate(kWanted);
    if (Convolve(k, convolution, kWanted)) return converter.SetOutput(kWanted, result);
    if (dnn_first) throw LeftToCpu();
  }
}

template <Role kWanted>
Kernel ConvGpu(bool depthwise) {
  return [depthwise](PrepareContext& p) -> Kernel::Run {
    const ConvShape shape =
        ResolveConvolution(p.attrs(), depthwise, kWanted == Role::kInput ? p.output_shape(0) : p.input_shape(0),
                           kWanted == Role::kFilter ? p.output_shape(0) : p.input_shape(1));
    return [shape, channels_first = ChannelsFirst(p.attrs())](KernelContext& k) {
      RunConv<kWanted>(k, shape, channels_first);
    };
  };
}

}  // namespace

void AddConvKernels(KernelTable& table) {
  for (const auto& [op, depthwise] : {std::pair("Conv2D", false), std::pair("DepthwiseConv2dNative", true)}) {
    table.Add(op, Float(), ConvGpu<Role::kOutput>(depthwise));
    table.Add(StrCat(op, "BackpropInput"), Float(), ConvGpu<Role::kInput>(depthwise)).OnHost({"input_sizes"});
    table.Add(StrCat(op, "BackpropFilter"), Float(), ConvGpu<Role::kFilter>(depthwise)).OnHost({"filter_sizes"});
  }
}

}  // namespace sluice::internal::gpu
