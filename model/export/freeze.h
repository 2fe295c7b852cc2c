// Variables to constants, and back.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sluice/session.h"

namespace sluice::proto {
class GraphDef;
}

namespace sluice::internal {

class GraphEditor;

// Of `nodes`, in the order of their ids, makes the variables constants that hold their values in `session`, and has
// their readers take values. Throws kFailedPrecondition if a variable is written outside any branch.
// With no session it only mends what other tools froze, where constants feed ops that want references.
void Freeze(GraphEditor& editor, const std::vector<Operation>& nodes, const Session* session);

// Makes variables of the float constants that `chosen` accepts, outside loops and branches, and returns how many.
size_t Unfreeze(proto::GraphDef& graph, const std::function<bool(const std::string& name, int rank)>& chosen);

}  // namespace sluice::internal
