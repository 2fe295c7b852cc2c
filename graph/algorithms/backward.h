#pragma once

#include <string>

#include "graph/algorithms/walk.h"

namespace sluice::internal {

// Whether backpropagation made it. A file keeps no mark of that but the scope that TensorFlow and sluice build it in.
bool IsInBackwardPass(const Node& node);

// Such a scope that was given another name, with its closing slash. It is known by a node "SCOPE/NODE_grad/..." for a
// NODE among `nodes`. Empty if there is none.
std::string FindRenamedBackwardScope(NodeList nodes);

}  // namespace sluice::internal
