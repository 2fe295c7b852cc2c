#include "session/runtime/rollback.h"

#include <algorithm>

#include "ops/state/state.h"

namespace sluice::internal {

std::vector<VariableState*> RestoredVariables(const PlanGraph& graph, SessionState& session) {
  std::vector<VariableState*> variables;
  const auto restores = [](const auto& node) { return node->Is(Trait::kRestores); };
  if (std::ranges::none_of(graph.nodes(), restores)) return variables;
  for (const auto& node : graph.nodes()) {
    if (!IsVariable(*node)) continue;
    auto* variable = dynamic_cast<VariableState*>(VariableHandle(session, *node).scalar<Handle>().get());
    if (variable) variables.push_back(variable);
  }
  return variables;
}

Rollback::Rollback(std::span<VariableState* const> variables) {
  for (VariableState* variable : variables) {
    Saved& saved = saved_.emplace_back(Saved{variable, variable->version()});
    if (variable->has_value()) saved.value = variable->Read();
    if (saved.value && variable->kind() == VariableState::Kind::kReference) saved.value = saved.value.Clone();
  }
}

void Rollback::Undo() {
  for (Saved& saved : saved_) {
    if (saved.variable->version() == saved.version) continue;
    if (saved.value) {
      saved.variable->Assign(std::move(saved.value));
    } else {
      saved.variable->Take();
    }
  }
}

}  // namespace sluice::internal
