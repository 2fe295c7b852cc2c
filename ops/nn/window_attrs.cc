#include "ops/nn/window_attrs.h"

#include <limits>

#include "ops/nn/canonical.h"

namespace sluice::internal {
namespace {

// TensorFlow holds these in 32 bits, which also keeps products of two from overflowing.
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

}  // namespace

WindowAttrs::WindowAttrs(const Attrs& attrs, const Dims& strides)
    : channels_first_(ChannelsFirst(attrs)),
      same_(attrs.Get<std::string>("padding") == "SAME"),
      strides_(PerAxis(strides, "strides")) {
  if (attrs.Find("dilations")) dilations_ = PerAxis(attrs.Get<Dims>("dilations"), "dilations");
  const AttrValue* paddings = attrs.Find("explicit_paddings");
  if (attrs.Get<std::string>("padding") != "EXPLICIT") {
    if (paddings && paddings->list_size() > 0) throw InvalidArgument("explicit_paddings needs padding 'EXPLICIT'");
    return;
  }
  const Dims& pads = attrs.Get<Dims>("explicit_paddings");
  if (pads.size() != 8) throw InvalidArgument("explicit_paddings must have 8 values, but is ", pads);
  for (int i = 0; i < 8; ++i) {
    const int axis = i / 2 - (channels_first_ ? 2 : 1);
    if (pads[i] < 0 || pads[i] > kLargest) throw InvalidArgument("explicit_paddings is out of range: ", pads);
    if (axis == 0 || axis == 1) {
      auto& side = i % 2 == 0 ? before_ : after_;
      side[axis] = pads[i];
    } else if (pads[i] != 0) {
      throw InvalidArgument("explicit_paddings must be 0 for the batch and the channels, but is ", pads);
    }
  }
}

std::array<int64_t, 4> WindowAttrs::PerAxis(const Dims& list, const char* name) const {
  if (list.size() != 4) throw InvalidArgument(name, " must have 4 values, but is ", list);
  for (const int64_t value : list) {
    if (value < 1 || value > kLargest) throw InvalidArgument(name, " must be positive 32-bit numbers, but is ", list);
  }
  if (channels_first_) return {list[0], list[2], list[3], list[1]};
  return {list[0], list[1], list[2], list[3]};
}

Dim WindowAttrs::OutputSize(int axis, Dim input, Dim taps) const {
  const int64_t stride = strides_[axis + 1];
  if (taps.Is(0) || taps.value() > kLargest) throw InvalidArgument("a window can't be ", taps, " long");
  if (same_) return (input + (stride - 1)) / stride;
  if (!input.known() || !taps.known()) return {};
  const int64_t span = (taps.value() - 1) * dilations_[axis + 1] + 1;
  // As in TensorFlow, a window that is only a little too large gives an empty result.
  const int64_t size = ((input + (before_[axis] + after_[axis] + stride)).value() - span) / stride;
  if (size < 0) {
    throw InvalidArgument("the window spans ", span, axis ? " columns" : " rows", ", but the image has only ", input,
                          "; use a smaller window or more padding");
  }
  return size;
}

Window WindowAttrs::Resolve(int axis, int64_t input, int64_t taps) const {
  Window w{input, OutputSize(axis, input, taps).value(), taps, strides_[axis + 1], dilations_[axis + 1], before_[axis]};
  if (same_) w.padding = std::max<int64_t>(0, w.Span(w.output) - input) / 2;
  return w;
}

ConvShape ResolveConvolution(const Attrs& attrs, bool depthwise, const Shape& input_in_format, const Shape& filter) {
  const WindowAttrs window(attrs, attrs.Get<Dims>("strides"));
  const Dims input = ToChannelsLast(input_in_format, window.channels_first()).dims();
  ConvShape s{input[0], window.Resolve(0, input[1], filter.dim(0)), window.Resolve(1, input[2], filter.dim(1)),
              input[3], filter.dim(3)};
  if (depthwise) s.out_channels *= s.in_channels;
  if (s.in_channels > 0) s.groups = depthwise ? s.in_channels : s.in_channels / filter.dim(2);
  return s;
}

Dims InFormat(const std::array<int64_t, 2>& pair, ops::DataFormat format, int64_t others) {
  if (format == ops::DataFormat::kNCHW) return {others, others, pair[0], pair[1]};
  return {others, pair[0], pair[1], others};
}

const char* PaddingName(ops::Padding padding) { return padding == ops::Padding::kSame ? "SAME" : "VALID"; }

}  // namespace sluice::internal
