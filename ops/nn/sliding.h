// Windows over images or volumes, for the ops that pad only as 'SAME' or 'VALID' says.
#pragma once

#include <array>

#include "ops/nn/window_attrs.h"

namespace sluice::internal {

// Depth, height and width. An image has a depth of 1.
using Windows = std::array<Window, 3>;

// Shapes here have their channels last, whatever the op's format.
class Sliding {
 public:
  // Reads "strides", "padding", and "dilations" or "rates" if the op has them, for tensors of `rank`.
  Sliding(const Attrs& attrs, int rank);

  bool channels_first() const { return channels_first_; }
  // The spatial entries of an attribute that has one for each axis. Throws kInvalidArgument unless all are positive,
  // and those of the batch and the channels are 1.
  Dims Spatial(AttrName name) const;

  PartialShape OutputShape(const PartialShape& input, const PartialShape& taps, Dim channels) const;
  Windows Resolve(const Shape& input, const Dims& taps) const;

 private:
  const Attrs& attrs_;
  int rank_;
  bool channels_first_;
  std::vector<WindowAttrs> axes_;
};

// Throws kInvalidArgument unless input `i`, the gradient of an op's output, could have that output's shape.
void CheckGradientShape(const ShapeContext& c, int i, const PartialShape& output);

}  // namespace sluice::internal
