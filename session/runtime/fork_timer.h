#pragma once

#include <algorithm>
#include <chrono>

namespace sluice::internal {

// Learns whether a fork is quicker with its branches overlapped, by timing it both ways now and then. Kernels divide
// their work alike either way, so the choice changes no result.
class ForkTimer {
 public:
  using Duration = std::chrono::steady_clock::duration;

  // Calls `run(overlaps)`.
  template <typename Run>
  void Choose(Run run) {
    const int turn = turn_;
    turn_ = (turn_ + 1) % kTurns;
    if (turn == 0) quickest_[0] = quickest_[1] = Duration::max();
    const bool tries_overlap = turn >= kTrials;
    if (turn >= 2 * kTrials || (tries_overlap && quickest_[0] < kWorthTrying))
      return run(quickest_[1] < quickest_[0] / 10 * 9);
    const auto start = std::chrono::steady_clock::now();
    run(tries_overlap);
    quickest_[tries_overlap] = std::min(quickest_[tries_overlap], std::chrono::steady_clock::now() - start);
  }

 private:
  static constexpr int kTrials = 3, kTurns = 512;
  static constexpr std::chrono::microseconds kWorthTrying{100};

  int turn_ = 0;
  Duration quickest_[2] = {};  // By whether they overlapped.
};

}  // namespace sluice::internal
