// The geometry of a window that slides over images, which convolutions and pooling share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/gemm/matrix_view.h"

namespace sluice::internal {

// One spatial dimension. Tap `t` of output `o` reads input `o * stride + t * dilation - padding`, if there is one.
struct Window {
  int64_t input = 1, output = 1;
  int64_t taps = 1, stride = 1, dilation = 1;
  int64_t padding = 0;  // Before the first input.

  int64_t Input(int64_t o, int64_t tap = 0) const { return o * stride + tap * dilation - padding; }
  // How many inputs, padding included, lie under `outputs` neighbouring windows.
  int64_t Span(int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
  bool padded() const { return Input(0) < 0 || Input(output - 1, taps - 1) >= input; }

  // The taps of output `o` that miss the padding.
  Range Taps(int64_t o) const { return Inside(Input(o), dilation, taps); }
  // The outputs whose `tap` misses the padding.
  Range Outputs(int64_t tap) const { return Inside(Input(0, tap), stride, output); }

 private:
  // Those i < count for which `first + i * step` is an input.
  Range Inside(int64_t first, int64_t step, int64_t count) const {
    const auto steps = [&](int64_t distance) {
      if (distance <= 0) return int64_t{0};
      return std::min(count, step == 1 ? distance : CeilDiv(distance, step));
    };
    return {steps(-first), steps(input - first)};
  }
};

// A convolution of NHWC images with a filter of shape [y.taps, x.taps, in_channels / groups, out_channels]. A
// depthwise convolution is one with a group for each input channel.
struct ConvShape {
  int64_t batch = 0;
  Window y, x;
  int64_t in_channels = 0, out_channels = 0, groups = 1;

  int64_t group_in() const { return in_channels / groups; }
  int64_t group_out() const { return out_channels / groups; }
  int64_t patch_size() const { return y.taps * x.taps * group_in(); }
  int64_t pixels() const { return batch * y.output * x.output; }
  int64_t input_size() const { return batch * y.input * x.input * in_channels; }
  int64_t output_size() const { return pixels() * out_channels; }
  int64_t filter_size() const { return patch_size() * out_channels; }
  bool depthwise() const { return groups > 1 && groups == in_channels; }
};

}  // namespace sluice::internal
