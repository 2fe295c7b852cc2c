#pragma once

#include "sluice/graph.h"

namespace sluice::internal {

// A struct of two or three outputs, filled with the first of `op`'s.
template <typename Struct>
Struct Results(Operation op) {
  if constexpr (sizeof(Struct) == 2 * sizeof(Output)) {
    return {op.output(0), op.output(1)};
  } else {
    return {op.output(0), op.output(1), op.output(2)};
  }
}

}  // namespace sluice::internal
