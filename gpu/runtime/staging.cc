#include "gpu/runtime/staging.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "gpu/runtime/replays.h"

namespace sluice::internal::gpu {
namespace {

constexpr size_t kUnit = 64, kSmallest = 1 << 20, kLargest = 2 * Staging::kLargestCopy;
// What has not been needed for this many runs is given back.
constexpr int kRunsToShrink = 32;

}  // namespace

PinnedMemory Pin(size_t bytes) {
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pin host memory");
  return PinnedMemory(memory);
}

char* Staging::Take(size_t bytes) {
  const size_t end = used_ + (bytes + kUnit - 1) / kUnit * kUnit;
  most_wanted_ = std::max(most_wanted_, end);
  return end <= capacity_ ? static_cast<char*>(memory_.get()) + std::exchange(used_, end) : nullptr;
}

bool Staging::Reset(bool ends_run) {
  for (Arrival* arrival : arrivals_) std::memcpy(arrival->to, std::exchange(arrival->staged, nullptr), arrival->bytes);
  arrivals_.clear();
  used_ = 0;
  const size_t suits = std::clamp(std::bit_ceil(most_wanted_), kSmallest, kLargest);
  // Unpinning waits for the whole card, which in the midst of a run may be waiting for other ranks.
  const bool is_review = ends_run && ++runs_ == kRunsToShrink;
  if (is_review) most_wanted_ = runs_ = 0;
  if (suits == capacity_ || (suits < capacity_ && !is_review)) return false;
  {
    const auto no_capture = HoldOffCaptures();
    memory_.reset();
  }
  capacity_ = 0;
  memory_ = Pin(suits);
  capacity_ = suits;
  return true;
}

}  // namespace sluice::internal::gpu
