#include "ops/nn/sliding.h"

#include <algorithm>

#include "ops/nn/canonical.h"

namespace sluice::internal {

Sliding::Sliding(const Attrs& attrs, int rank) : attrs_(attrs), rank_(rank), channels_first_(ChannelsFirst(attrs)) {
  const Dims strides = Spatial("strides");
  Dims dilations(rank - 2, 1);
  if (attrs.Find("dilations")) {
    dilations = Spatial("dilations");
  } else if (attrs.Find("rates")) {
    dilations = Spatial("rates");
  }
  for (int axis = 0; axis < rank - 2; ++axis) {
    axes_.emplace_back(
        Attrs{{"padding", attrs.Get<std::string>("padding")}, {"dilations", Dims{1, dilations[axis], 1, 1}}},
        Dims{1, strides[axis], 1, 1});
  }
}

Dims Sliding::Spatial(AttrName name) const {
  Dims list = attrs_.Get<Dims>(name);
  const int channel_axis = channels_first_ ? 1 : rank_ - 1;
  if (list.size() != rank_ || std::ranges::min(list) < 1 || list[0] != 1 || list[channel_axis] != 1) {
    throw InvalidArgument("'", name.name(), "' must be ", rank_,
                          " positive numbers, with 1 for the batch and the channels, but is ", list);
  }
  list.erase(channel_axis);
  list.erase(0);
  return list;
}

PartialShape Sliding::OutputShape(const PartialShape& input, const PartialShape& taps, Dim channels) const {
  PartialShape output = input.WithDim(-1, channels);
  for (int axis = 0; axis < rank_ - 2; ++axis) {
    output = output.WithDim(axis + 1, axes_[axis].OutputSize(0, input.dim(axis + 1), taps.dim(axis)));
  }
  return output;
}

Windows Sliding::Resolve(const Shape& input, const Dims& taps) const {
  Windows windows;
  for (int axis = 0; axis < rank_ - 2; ++axis) {
    windows[axis + 5 - rank_] = axes_[axis].Resolve(0, input.dim(axis + 1), taps[axis]);
  }
  return windows;
}

void CheckGradientShape(const ShapeContext& c, int i, const PartialShape& output) {
  if (!c.input(i).CouldBe(output)) {
    throw InvalidArgument("the gradient must have the output's shape ", output, ", but has ", c.input(i));
  }
}

}  // namespace sluice::internal
