#pragma once

#include "sluice/shape_context.h"

namespace sluice::internal {

// Input `i`, a matrix with a row for each of `axes`, as the amounts before and after each in turn. Null if they aren't
// known yet. Throws kInvalidArgument for another shape or a negative amount.
std::optional<Dims> ReadPaddings(ShapeContext& c, int i, Dim axes);

}  // namespace sluice::internal
