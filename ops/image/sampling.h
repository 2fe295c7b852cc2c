// Where resizes and crops sample an image, on any device. The arithmetic is TensorFlow's, in float, since a pixel that
// lands on a boundary must fall to the same side.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/host_device.h"
#include "sluice/attr.h"

namespace sluice::internal {

// A place between two neighbouring pixels along one axis.
struct Between {
  int64_t low = 0, high = 0;
  float fraction = 0;  // How far it is from `low`.
};

// Where each pixel of a resized axis lies along the original.
class ResizedAxis {
 public:
  ResizedAxis(const Attrs& attrs, int64_t original, int64_t resized, bool nearest)
      : original_(original),
        corners_(attrs.Get<bool>("align_corners")),
        centers_(attrs.Get<bool>("half_pixel_centers")),
        nearest_(nearest),
        scale_(corners_ && resized > 1 ? static_cast<float>(original - 1) / (resized - 1)
                                       : static_cast<float>(original) / resized) {}

  SLUICE_HOST_DEVICE Between operator[](int64_t i) const {
    const float at = (static_cast<float>(i) + (centers_ ? 0.5f : 0)) * scale_ - (centers_ && !nearest_ ? 0.5f : 0);
    return {Pixel(nearest_ && corners_ ? std::round(at) : std::floor(at)), Pixel(std::ceil(at)), at - std::floor(at)};
  }

 private:
  SLUICE_HOST_DEVICE int64_t Pixel(float at) const {
    return std::min(std::max<int64_t>(static_cast<int64_t>(at), 0), original_ - 1);
  }

  int64_t original_;
  bool corners_, centers_, nearest_;
  float scale_;
};

// Sample `i` of `count` from `first` to `last`, along an axis of `size` pixels. Returns false if it lies outside.
SLUICE_HOST_DEVICE inline bool SampleOfCrop(float first, float last, int64_t i, int64_t count, int64_t size,
                                            bool nearest, Between& sample) {
  const auto extent = static_cast<float>(size - 1);
  const float at =
      count > 1 ? first * extent + i * ((last - first) * extent / (count - 1)) : 0.5f * (first + last) * extent;
  if (!(at >= 0 && at <= extent)) return false;
  const auto pixel = [&](float place) { return std::min(static_cast<int64_t>(place), size - 1); };
  sample = nearest ? Between{pixel(std::round(at)), pixel(std::round(at)), 0}
                   : Between{pixel(at), pixel(std::ceil(at)), at - std::floor(at)};
  return true;
}

}  // namespace sluice::internal
