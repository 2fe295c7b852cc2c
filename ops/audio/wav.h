#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sluice::internal {

// A WAV file of 16-bit PCM, read in place.
struct Wav {
  // Throws kInvalidArgument for any other bytes.
  static Wav Parse(std::string_view file);

  int64_t frames() const { return static_cast<int64_t>(data.size()) / (2 * channels); }
  // Writes [count, width] samples in [-1, 1). Missing frames are silent, and missing channels repeat the last.
  void Read(int64_t count, int64_t width, float* out) const;

  int64_t channels = 0;
  int32_t sample_rate = 0;
  std::string_view data;
};

// The file that holds `samples`, frame by frame. They are clipped to [-1, 1).
std::string EncodeWav(std::span<const float> samples, int64_t channels, int32_t sample_rate);

}  // namespace sluice::internal
