// What a product or a convolution does to its sums while they are still in registers.
#pragma once

#include <cstdint>
#include <limits>

namespace sluice::internal {

// The activations of the form x * gate(x).
enum class Gate : uint8_t { kNone, kSwish, kHardSwish, kTanhGelu, kGelu };

// Relu, Relu6, LeakyRelu, a gate or nothing. NaN passes through.
struct Activation {
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  float floor = -kUnbounded, ceiling = kUnbounded;
  float negative_slope = 1;
  // It needs too many registers to share them with the sums, so it is applied to what has just been written. It is
  // for float32 alone.
  Gate gate = Gate::kNone;

  bool clamps() const { return floor != -kUnbounded || ceiling != kUnbounded; }
  bool gates() const { return gate != Gate::kNone; }
  bool leaks() const { return negative_slope != 1; }
};

// output = activation(sum * scale + bias + addend).
template <typename T>
struct EpilogueOf {
  const T* scale = nullptr;   // One for each column, or null.
  const T* bias = nullptr;    // The same.
  const T* addend = nullptr;  // Laid out like the output, or null. It may be the output, which then accumulates.
  Activation activation;

  // The same, for the part of the output that starts `offset` elements in, at `column`.
  EpilogueOf At(int64_t offset, int64_t column) const {
    return {scale ? scale + column : nullptr, bias ? bias + column : nullptr, addend ? addend + offset : nullptr,
            activation};
  }
};
using Epilogue = EpilogueOf<float>;

}  // namespace sluice::internal
