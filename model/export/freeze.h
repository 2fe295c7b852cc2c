// Variables to constants, and back.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/algorithms/editor.h"
#include "sluice/session.h"

namespace sluice::internal {

// `draft` is of the graph that has `nodes`, which are in the order of their ids. This makes the variables among them
// constants that hold their values in `session`, and has their readers take values. `fed` will be placeholders.
// Throws kFailedPrecondition if a variable is written in any run but one that asks for training.
// With no session it only mends what other tools froze, where constants feed ops that want references.
void Freeze(GraphEditor& draft, const std::vector<Operation>& nodes, const std::vector<Output>& fed,
            const Session* session);

// Makes variables of the float constants that `chosen` accepts, outside loops and branches, and returns their names.
std::vector<std::string> Unfreeze(GraphEditor& draft,
                                  const std::function<bool(const std::string& name, int rank)>& chosen);

}  // namespace sluice::internal
