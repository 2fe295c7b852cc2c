// Follows one element of a small integer tensor back through the ops that only move it, or add a constant to it.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Element `index` of `source`, plus `offset`. With no source, just the offset.
struct TracedInt {
  Output source;
  int64_t index = 0, offset = 0;
};

TracedInt Trace(Output tensor, int64_t index);

// The first less the second, if that is the same in every run.
inline std::optional<int64_t> Difference(const TracedInt& a, const TracedInt& b) {
  return a.source == b.source && a.index == b.index ? std::optional(a.offset - b.offset) : std::nullopt;
}

}  // namespace sluice::internal
