// How random words become numbers, on any device.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "ops/random/philox.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// A run sets this many blocks aside for each number, whatever it uses.
inline constexpr uint64_t kBlocksReservedForEach = 256;

// Takes the next `blocks` of the node's stream for this run. A stateless op's stream starts where its inputs say.
Philox Reserve(KernelContext& k, uint64_t blocks);

template <typename T>
inline constexpr int kWordsFor = sizeof(T) == 8 ? 2 : 1;

// Random bits make the fraction of a number in [1, 2).
template <typename T>
SLUICE_HOST_DEVICE T Uniform(const uint32_t* words) {
  if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(uint64_t{0x3ff00000 | (words[0] & 0xfffff)} << 32 | words[1]) - 1;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(0x3f800000 | (words[0] & 0x7fffff)) - 1;
  } else {
    constexpr uint32_t kSteps = std::is_same_v<T, Half> ? 1024 : 128;
    return T(static_cast<float>(words[0] % kSteps) / kSteps);
  }
}

// Two independent normal numbers, by the Box-Muller transform.
template <typename T>
SLUICE_HOST_DEVICE std::array<T, 2> NormalPair(const uint32_t* words) {
  const T radius = std::sqrt(-2 * std::log(std::max(Uniform<T>(words), T(1e-7))));
  const T angle = T(2 * std::numbers::pi * Uniform<T>(words + kWordsFor<T>));
  return {std::sin(angle) * radius, std::cos(angle) * radius};
}

template <typename T>
constexpr int64_t BlocksFor(int64_t numbers) {
  return (numbers * kWordsFor<T> + 3) / 4;
}

// Writes one block's worth of the `size` results. Each such group draws from a part of the stream of its own, since it
// may need any number of tries.
template <typename T>
SLUICE_HOST_DEVICE void DrawTruncatedNormal(Philox start, int64_t group, T* out, int64_t size) {
  constexpr int64_t kGroup = 4 / kWordsFor<T>;
  WordStream stream(start.Skipped(group * kGroup * kBlocksReservedForEach / 4));
  for (int64_t at = group * kGroup, stop = std::min(size, at + kGroup); at < stop;) {
    uint32_t words[2 * kWordsFor<T>];
    for (uint32_t& word : words) word = stream.Next();
    for (const auto x : NormalPair<ComputeType<T>>(words)) {
      if (std::abs(x) < 2 && at < stop) out[at++] = T(x);
    }
  }
}

}  // namespace sluice::internal
