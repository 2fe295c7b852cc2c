// Where a test that also runs on a GPU must expect something else of it.
#pragma once

#include "sluice/session.h"

namespace sluice {

inline bool OnGpu() { return Session(Graph::Create()).devices().size() > 1; }

// The words for an index outside [0, limit). A GPU's kernels report the index, and not where it stood.
inline std::string BadIndex(const std::string& on_cpu, int64_t index, int64_t limit) {
  return OnGpu() ? StrCat("the index ", index, " is not in [0, ", limit, ")") : on_cpu;
}

}  // namespace sluice
