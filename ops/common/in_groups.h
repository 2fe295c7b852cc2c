#pragma once

#include <cstdint>

namespace sluice::internal {

// Calls `f` with each of [0, count), in groups of a fixed size, which compilers vectorise even at -O2.
template <typename F>
[[gnu::always_inline]] inline void ForEachInGroups(int64_t count, F f) {
  constexpr int64_t kGroup = 8;
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    for (int64_t j = 0; j < kGroup; ++j) f(i + j);
  }
  for (; i < count; ++i) f(i);
}

}  // namespace sluice::internal
