// A graph's variables, declared or found.
#include <algorithm>
#include <mutex>

#include "core/suggest.h"
#include "graph/ir/graph_impl.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

bool IsCopy(const Node& node) { return node.Computes("Identity"); }

bool IsAssignment(const Node& node) { return node.Is(Trait::kAssigns); }

// Savers and Keras's set_weights assign to every variable, which says nothing about what training does with it.
bool LoadsAValue(const Node& node) {
  if (!IsAssignment(node)) return false;
  const Node* source = &NodeOf(node.inputs[1]);
  while (IsCopy(*source)) source = &NodeOf(source->inputs[0]);
  return source->Is(Trait::kRestores) || source->Computes("Placeholder");
}

Operation FindInitializer(const GraphImpl& graph, const Node& variable) {
  const auto found = graph.by_name.find(variable.name + "/Assign");
  if (found == graph.by_name.end()) return {};
  const Node& node = *found->second;
  return Operation(IsAssignment(node) && VariableBehind(node.inputs[0]) == &variable ? &node : nullptr);
}

// Whether `node` can make numbers from nothing but its inputs and chance.
bool NeedsNothingElse(const Node& node) {
  if (!node.def || node.flow != Flow::kNone || node.Is(Trait::kPlaceholder)) return false;
  const auto is_numeric = [](const TensorInfo& output) { return IsPlain(output.dtype); };
  return (node.Is(Trait::kRandom) || !node.def->stateful) && node.control_inputs.empty() &&
         std::ranges::all_of(node.outputs, is_numeric);
}

// Only Python names initializers by a rule. Otherwise it is a variable's one assignment of a value made from nothing.
void FindUnnamedInitializers(const GraphImpl& graph, std::map<int, Variable>& variables) {
  if (std::ranges::all_of(variables, [](const auto& entry) { return bool{entry.second.initializer}; })) return;
  std::vector<bool> from_nothing(graph.nodes.size());
  const auto is_from_nothing = [&](Output tensor) -> bool { return from_nothing[tensor.op().id()]; };
  std::map<int, std::vector<Operation>> candidates;
  for (const auto& node : graph.nodes) {
    from_nothing[node->id] = NeedsNothingElse(*node) && std::ranges::all_of(node->inputs, is_from_nothing);
    if (IsAssignment(*node) && node->control_inputs.empty() && is_from_nothing(node->inputs[1])) {
      candidates[node->inputs[0].op().id()].emplace_back(node.get());
    }
  }
  for (auto& [id, variable] : variables) {
    if (!variable.initializer && candidates[id].size() == 1) variable.initializer = candidates[id][0];
  }
}

// A graph for inference never updates batch normalisation's statistics, so only TensorFlow's names for them tell.
bool IsNamedAsStatistic(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  return name.starts_with("moving_mean") || name.starts_with("moving_variance");
}

// Clears `trainable` for optimizer slots, counters and moving averages.
void MarkUntrainable(const GraphImpl& graph, std::map<int, Variable>& variables) {
  for (auto& [id, variable] : variables) {
    if (IsNamedAsStatistic(variable.name())) variable.trainable = false;
  }
  for (const auto& node : graph.nodes) {
    if (!node->def || !node->def->writes_variables || LoadsAValue(*node)) continue;
    for (size_t i = node->Is(Trait::kOptimizer) ? 1 : 0; i < node->inputs.size(); ++i) {
      const bool written =
          node->input_arg(static_cast<int>(i)).is_ref || InfoOf(node->inputs[i]).dtype == DType::kResource;
      const Node* target = written ? VariableBehind(node->inputs[i]) : nullptr;
      const auto found = target ? variables.find(target->id) : variables.end();
      if (found != variables.end() && found->second.initializer.node() != node.get()) found->second.trainable = false;
    }
  }
}

}  // namespace

const Node* VariableBehind(Output tensor) {
  while (InfoOf(tensor).is_ref || InfoOf(tensor).dtype == DType::kResource) {
    const Node& node = NodeOf(tensor);
    if (IsVariable(node) || node.op == "TemporaryVariable") return &node;
    const bool forwards = node.flow != Flow::kNone || IsCopy(node) || InfoOf(tensor).is_ref;
    const auto input = std::ranges::find_if_not(node.inputs, IsBackEdge);
    if (!forwards || input == node.inputs.end()) break;
    tensor = *input;
  }
  return nullptr;
}

}  // namespace internal

DType Variable::dtype() const { return handle.op().attrs().Get<DType>("dtype"); }

PartialShape Variable::shape() const {
  return is_resource() ? handle.op().attrs().Get<PartialShape>("shape") : handle.shape();
}

std::vector<Variable> Graph::variables() const {
  const std::shared_lock lock(impl_->mutex);
  std::map<int, Variable> all;
  for (const auto& node : impl_->nodes) {
    if (!internal::IsVariable(*node) || impl_->declared_variables.contains(node->id)) continue;
    all[node->id] = {.handle = node->output(),
                     .initializer = internal::FindInitializer(*impl_, *node),
                     .trainable = IsFloating(node->attrs.Get<DType>("dtype"))};
  }
  internal::FindUnnamedInitializers(*impl_, all);
  if (!all.empty()) internal::MarkUntrainable(*impl_, all);
  all.insert(impl_->declared_variables.begin(), impl_->declared_variables.end());
  std::vector<Variable> in_order;
  in_order.reserve(all.size());
  for (const auto& [id, variable] : all) in_order.push_back(variable);
  return in_order;
}

std::vector<Variable> Graph::trainable_variables() const {
  std::vector<Variable> all = variables();
  std::erase_if(all, [](const Variable& variable) { return !variable.trainable; });
  return all;
}

Variable Graph::variable(std::string_view name) const {
  if (name.ends_with(":0")) name.remove_suffix(2);
  const std::vector<Variable> all = variables();
  if (const auto found = std::ranges::find(all, name, &Variable::name); found != all.end()) return *found;
  internal::Suggestion suggestion(name);
  for (const Variable& variable : all) suggestion.Consider(variable.name());
  throw NotFound("the graph has no variable named '", name, "'", suggestion.Hint());
}

void Graph::DeclareVariable(const Variable& variable) {
  const internal::Node* node = variable.handle.op().node();
  if (!node || node->graph != this || !internal::IsVariable(*node)) {
    throw InvalidArgument("'", variable.handle.name(), "' is not a variable of this graph");
  }
  const std::unique_lock lock(impl_->mutex);
  impl_->declared_variables[node->id] = variable;
}

}  // namespace sluice
