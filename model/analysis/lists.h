#pragma once

#include <unordered_set>
#include <vector>

#include "graph/ir/node.h"

namespace sluice::internal {

template <typename T>
std::vector<T> Joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The first of each, in order, without those in `left_out`.
inline std::vector<Output> Distinct(std::vector<Output> tensors, const std::vector<Output>& left_out = {}) {
  std::unordered_set<Output, HandleHash> seen(left_out.begin(), left_out.end());
  std::erase_if(tensors, [&](Output tensor) { return !seen.insert(tensor).second; });
  return tensors;
}

}  // namespace sluice::internal
