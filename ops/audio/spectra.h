#pragma once

#include <cstdint>
#include <vector>

namespace sluice::internal {

// The spectra of frames of sound under a Hann window. Each lane of a vector windows, transforms and measures a frame
// of its own, in one pass.
struct Spectra {
  // No vector has more lanes, so frames are best handed over in multiples of it.
  static constexpr int64_t kBatch = 8;

  explicit Spectra(int64_t window_size);

  // Writes `length / 2 + 1` magnitudes, or their squares, for each of `count` frames. Frames start `hop` samples apart,
  // and samples lie `step` floats apart.
  void Compute(const float* samples, int64_t step, int64_t hop, int64_t count, bool squared, float* out) const;

  int64_t length;  // The window's, rounded up to a power of two.
  std::vector<double> window;
  std::vector<double> cosines, sines;  // Of the first half of a turn, in `length` steps.
  std::vector<int32_t> reversed;       // The indices below `length / 2`, with their bits reversed.
};

}  // namespace sluice::internal
