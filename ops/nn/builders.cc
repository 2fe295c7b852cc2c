#include "ops/nn/window_attrs.h"
#include "sluice/ops/nn.h"

namespace sluice::ops {
namespace {

using internal::PaddingName;

Dims PerAxis(std::span<const int64_t> spatial) {
  Dims list = {1};
  list.append(spatial);
  list.push_back(1);
  return list;
}

Attrs AttrsOf(const Conv3DOptions& o) {
  return {{"strides", PerAxis(o.strides)}, {"padding", PaddingName(o.padding)}, {"dilations", PerAxis(o.dilations)}};
}

Attrs AttrsOf(const Pool3DOptions& o) {
  return {{"ksize", PerAxis(o.window)},
          {"strides", PerAxis(o.strides.value_or(o.window))},
          {"padding", PaddingName(o.padding)}};
}

Attrs AttrsOf(const ConvOptions& o) {
  if (o.explicit_padding || o.data_format != DataFormat::kNHWC)
    throw InvalidArgument("this op takes NHWC images, and no explicit padding");
  return {{"strides", PerAxis(o.strides)}, {"padding", PaddingName(o.padding)}, {"rates", PerAxis(o.dilations)}};
}

}  // namespace

Output Conv3D(const Scope& s, const Input& input, const Input& filter, const Conv3DOptions& options) {
  return s.Apply("Conv3D", {input, filter}, AttrsOf(options));
}
Output Conv3DBackpropInput(const Scope& s, const Input& input_sizes, const Input& filter, const Input& out_backprop,
                           const Conv3DOptions& options) {
  return s.Apply("Conv3DBackpropInputV2", {input_sizes, filter, out_backprop}, AttrsOf(options));
}
Output MaxPool3D(const Scope& s, const Input& input, const Pool3DOptions& options) {
  return s.Apply("MaxPool3D", {input}, AttrsOf(options));
}
Output AvgPool3D(const Scope& s, const Input& input, const Pool3DOptions& options) {
  return s.Apply("AvgPool3D", {input}, AttrsOf(options));
}
Output Dilation2D(const Scope& s, const Input& input, const Input& filter, const ConvOptions& options) {
  return s.Apply("Dilation2D", {input, filter}, AttrsOf(options));
}
Output ExtractImagePatches(const Scope& s, const Input& input, const std::array<int64_t, 2>& window,
                           const ConvOptions& options) {
  return s.Apply("ExtractImagePatches", {input}, AttrsOf(options).Set("ksizes", PerAxis(window)));
}

Output FakeQuant(const Scope& s, const Input& x, const Input& low, const Input& high, int bits) {
  const char* op = low.shape().rank() == 1 ? "FakeQuantWithMinMaxVarsPerChannel" : "FakeQuantWithMinMaxVars";
  return s.Apply(op, {x, low, high}, {{"num_bits", bits}});
}

}  // namespace sluice::ops
