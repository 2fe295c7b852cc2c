// The attributes that say how a window slides over images.
#pragma once

#include <array>

#include "kernels/conv/window.h"
#include "sluice/op_registry.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {

// Axis 0 is the height and axis 1 the width, whatever the format.
class WindowAttrs {
 public:
  // Reads the format, padding and dilations, and throws kInvalidArgument if they make no sense.
  WindowAttrs(const Attrs& attrs, const Dims& strides);

  bool channels_first() const { return channels_first_; }
  // Checks a list that has a positive entry for each of the format's axes, and puts it in NHWC order.
  std::array<int64_t, 4> PerAxis(const Dims& list, const char* name) const;
  const std::array<int64_t, 4>& strides() const { return strides_; }
  const std::array<int64_t, 4>& dilations() const { return dilations_; }
  int64_t most_explicit_padding(int axis) const { return std::max(before_[axis], after_[axis]); }

  Dim OutputSize(int axis, Dim input, Dim taps) const;
  Window Resolve(int axis, int64_t input, int64_t taps) const;

 private:
  bool channels_first_, same_;
  std::array<int64_t, 4> strides_, dilations_ = {1, 1, 1, 1};
  std::array<int64_t, 2> before_ = {}, after_ = {};
};

// For shapes that the op's shape function has passed.
ConvShape ResolveConvolution(const Attrs& attrs, bool depthwise, const Shape& input_in_format, const Shape& filter);

// {height, width} as an attribute, which has `others` for the batch and the channels.
Dims InFormat(const std::array<int64_t, 2>& pair, ops::DataFormat format, int64_t others = 1);
const char* PaddingName(ops::Padding padding);

}  // namespace sluice::internal
