// What RegisterLinalgOps calls.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

void RegisterEinsumOps(OpRegistry& registry);
void RegisterVectorOps(OpRegistry& registry);

}  // namespace sluice::internal
