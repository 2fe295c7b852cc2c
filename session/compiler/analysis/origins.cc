#include "session/compiler/analysis/origins.h"

#include "graph/schema/run_context.h"

namespace sluice::internal {
namespace {

// The handles of TensorFlow's oldest arrays and stacks are strings, which may stand for anything.
bool GivesRunStateHandle(const Node& node) {
  return node.Is(Trait::kUsesRunState) && !node.outputs.empty() && OutputArgument(node, 0).type == DType::kResource;
}

}  // namespace

bool ForwardsInput(const Node& node) {
  return node.Computes("Identity") || node.flow == Flow::kSwitch || EntersInvariant(node);
}

Origins::Origins(const PlanGraph& graph) : origins_(graph.size()) {
  std::unordered_map<std::string, const Node*> variables;
  for (const auto& node : graph.nodes()) {
    const Node*& origin = origins_[node->id];
    if (IsVariable(*node)) {
      origin = variables.try_emplace(ResourceName(*node), node.get()).first->second;
    } else if (GivesRunStateHandle(*node) && node->def->effects.empty()) {
      origin = node.get();
    } else if (GivesRunStateHandle(*node) || ForwardsInput(*node)) {
      origin = Of(node->inputs[0]);
    }
  }
}

const Node* Origins::Of(Output handle) const {
  const bool is_handle = InfoOf(handle).is_ref || handle.dtype() == DType::kResource;
  return is_handle ? origins_[handle.op().id()] : nullptr;
}

const Node* Origins::VariableOf(Output handle) const {
  const Node* origin = Of(handle);
  return origin && IsVariable(*origin) ? origin : nullptr;
}

}  // namespace sluice::internal
