// What each device's kernels for the gathers share.
#pragma once

#include "sluice/kernel.h"

namespace sluice::internal {

// Input 0, or the value of the variable that it names.
Tensor GatherSource(KernelContext& k);

// The source as tables of `length` rows of `width`. Each of a batch's tables gives the same `picks` rows.
struct GatherLayout {
  int64_t length, width, tables_a_batch, picks;
};

// Also makes output 0, if the shape function couldn't size it.
GatherLayout PrepareGather(KernelContext& k, const Shape& params);

}  // namespace sluice::internal
