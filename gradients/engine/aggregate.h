#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

// The sum of `terms`, null if there are none. It is sparse if they all are.
Gradient Aggregate(const Scope& s, const std::vector<Gradient>& terms, Aggregation method);

}  // namespace sluice::internal
