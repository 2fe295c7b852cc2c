// What the files of image ops share.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

// The height and width that the vector `i` holds. Throws kInvalidArgument unless there are two, and both positive.
PartialShape ReadImageSize(ShapeContext& c, int i);

// A place between two neighbouring pixels along one axis.
struct Between {
  int64_t low = 0, high = 0;
  float fraction = 0;  // How far it is from `low`.
};

// One [height, width, channels] image.
template <typename T>
struct Pixels {
  T* at(int64_t y, int64_t x) const { return data + (y * width + x) * channels; }

  T* data;
  int64_t width, channels;
};

// The transpose of bilinear interpolation: adds a share of each channel's gradient to the four pixels around a place.
void Distribute(const float* gradient, Between y, Between x, Pixels<float> image);

void RegisterCropOps(OpRegistry& registry);
void RegisterResizeOps(OpRegistry& registry);
void RegisterSuppressionOps(OpRegistry& registry);

}  // namespace sluice::internal
