#pragma once

#include "gradients/engine/path.h"
#include "gradients/engine/terms.h"

namespace sluice::internal {

// Adds the gradient of the loop whose condition is `loop_cond`: it takes the terms of the loop's Exit nodes, and gives
// terms to the tensors that enter it. `members` are its nodes on the path, and `visit_body` differentiates those.
void AddLoopGradient(Output loop_cond, const std::vector<const Node*>& members, const Path& path, Tape& tape,
                     Terms& terms, FunctionRef<void()> visit_body);

}  // namespace sluice::internal
