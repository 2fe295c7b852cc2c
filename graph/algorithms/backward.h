#pragma once

#include "graph/ir/node.h"

namespace sluice::internal {

// Whether backpropagation made it. A file keeps no mark of that but the scope that TensorFlow and sluice build it in.
bool IsInBackwardPass(const Node& node);

}  // namespace sluice::internal
