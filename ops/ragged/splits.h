// Row splits: where each row of a ragged axis begins among its items, and where the last one ends.
#pragma once

#include "sluice/tensor.h"

namespace sluice::internal {

// Throws kInvalidArgument unless it is a vector that rises from 0 to `items`.
Dims CheckedSplits(const Tensor& splits, int64_t items);
// From the row of each item. Throws kInvalidArgument unless they are in order and in [0, rows).
Dims SplitsOfRowIds(const Dims& row_ids, int64_t rows);

}  // namespace sluice::internal
