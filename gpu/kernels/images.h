// Where the pixels of a batch of images lie, in either layout.
#pragma once

#include "gpu/launch/walk.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {

class Images {
 public:
  struct Place {
    int64_t image, y, x, channel;
  };

  Images(const Shape& shape, bool channels_first) : channels_first_(channels_first) {
    const PartialShape last = ToChannelsLast(shape, channels_first);
    height_ = Divider(last.dims()[1]);
    width_ = Divider(last.dims()[2]);
    channels_ = Divider(last.dims()[3]);
  }

  SLUICE_HOST_DEVICE int64_t height() const { return height_.value(); }
  SLUICE_HOST_DEVICE int64_t width() const { return width_.value(); }

  // Of element `i`.
  SLUICE_HOST_DEVICE Place PlaceOf(int64_t i) const {
    const auto next = [&](const Divider& size) {
      const int64_t outer = i / size, position = i - outer * size.value();
      i = outer;
      return position;
    };
    int64_t channel = channels_first_ ? 0 : next(channels_);
    const int64_t x = next(width_), y = next(height_);
    if (channels_first_) channel = next(channels_);
    return {i, y, x, channel};
  }

  SLUICE_HOST_DEVICE int64_t operator()(int64_t image, int64_t y, int64_t x, int64_t channel) const {
    const int64_t pixel = y * width() + x, pixels = height() * width();
    return image * pixels * channels_.value() +
           (channels_first_ ? channel * pixels + pixel : pixel * channels_.value() + channel);
  }

 private:
  Divider height_, width_, channels_;
  bool channels_first_;
};

}  // namespace sluice::internal::gpu
