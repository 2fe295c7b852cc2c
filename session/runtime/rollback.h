#pragma once

#include <span>
#include <vector>

#include "core/variable.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class SessionState;

// If `graph` restores from a checkpoint, the variables that it may set. They last as long as the session.
std::vector<VariableState*> RestoredVariables(const PlanGraph& graph, SessionState& session);

// Remembers variables as they are, so that a restore which fails part way can be undone.
class Rollback {
 public:
  explicit Rollback(std::span<VariableState* const> variables);

  void Undo();

 private:
  struct Saved {
    VariableState* variable;
    uint64_t version;
    Tensor value;  // None if it had none.
  };

  std::vector<Saved> saved_;
};

}  // namespace sluice::internal
