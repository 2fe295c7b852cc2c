// The Philox4x32-10 generator (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"), keyed as TensorFlow
// keys it.
#pragma once

#include <array>
#include <cstdint>

#include "core/host_device.h"

namespace sluice::internal {

// A place in a stream of blocks, each of four random words. Any block can be computed without those before it.
struct Philox {
  using Block = std::array<uint32_t, 4>;

  static constexpr int kRounds = 10;
  static constexpr uint64_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
  static constexpr uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};

  SLUICE_HOST_DEVICE Philox Skipped(uint64_t blocks) const { return {key, stream, position + blocks}; }

  SLUICE_HOST_DEVICE Block Next() {
    const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
    Block x = {low(position), low(position >> 32), low(stream), low(stream >> 32)};
    uint32_t key0 = low(key), key1 = low(key >> 32);
    for (int round = 0; round < kRounds; ++round, key0 += kKeySteps[0], key1 += kKeySteps[1]) {
      const uint64_t p = kMultipliers[0] * x[0], q = kMultipliers[1] * x[2];
      x = {low(q >> 32) ^ x[1] ^ key0, low(q), low(p >> 32) ^ x[3] ^ key1, low(p)};
    }
    ++position;
    return x;
  }

  uint64_t key = 0, stream = 0, position = 0;
};

// Writes the words of `count` blocks, several at a time.
void GenerateBlocks(Philox from, int64_t count, uint32_t* words);

// Reads a stream a word at a time.
class WordStream {
 public:
  SLUICE_HOST_DEVICE explicit WordStream(Philox from) : philox_(from) {}

  SLUICE_HOST_DEVICE uint32_t Next() {
    if (used_ % 4 == 0) block_ = philox_.Next();
    return block_[used_++ % 4];
  }

 private:
  Philox philox_;
  Philox::Block block_ = {};
  uint32_t used_ = 0;
};

}  // namespace sluice::internal
