// What each device's segment reductions share.
#pragma once

#include "ops/common/operands.h"

namespace sluice::internal {

// What a segment's sum is divided by.
enum class Divisor : uint8_t { kOne, kCount, kRootOfCount };

// How many segments sorted ids imply. Throws kInvalidArgument if they aren't sorted, or one is negative.
int64_t CountSorted(const Indices& ids);

}  // namespace sluice::internal
