// From a loss to what an optimizer is given.
#include <algorithm>
#include <unordered_set>

#include "graph/algorithms/walk.h"
#include "sluice/ops.h"
#include "sluice/train.h"

namespace sluice::train {
namespace {

using internal::Node;
using internal::NodeOf;

bool TakesStatistics(const Node& node) {
  return node.Computes("Mean") || (node.def && node.def->FindAttr("is_training"));
}

bool ReadsOnlyAVariable(const Node& node) {
  return std::ranges::all_of(node.inputs, [](Output input) { return IsVariable(NodeOf(input)); });
}

}  // namespace

std::vector<VariableGradient> ComputeGradients(const Scope& s, Output loss, const MinimizeOptions& options) {
  if (!IsFloating(loss.dtype()))
    throw InvalidArgument("the loss '", loss.name(), "' must be a float, but is ", loss.dtype());
  std::vector<Variable> variables = options.variables.empty() ? s.graph()->trainable_variables() : options.variables;
  // The lists of two models that share a layer overlap, and its weights must still take only one step.
  std::unordered_set<const Node*> seen;
  std::erase_if(variables, [&](const Variable& variable) { return !seen.insert(variable.handle.op().node()).second; });
  std::vector<Output> handles(variables.size());
  std::ranges::transform(variables, handles.begin(), &Variable::handle);
  const std::vector<Gradient> gradients =
      SparseGradients(s.Unnamed(), {loss}, handles, {.aggregation = options.aggregation, .colocate = options.colocate});

  std::vector<VariableGradient> pairs;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (gradients[i]) pairs.push_back({variables[i], gradients[i]});
  }
  if (pairs.empty()) {
    throw InvalidArgument("the loss '", loss.name(), "' depends on none of the ", variables.size(),
                          options.variables.empty() ? " trainable variables" : " variables given",
                          ", or only through ops that have no gradient, such as ArgMax and Cast to an integer");
  }
  return options.clip_norm > 0 ? ClipByGlobalNorm(s.Unnamed(), std::move(pairs), options.clip_norm) : pairs;
}

Output GlobalNorm(const Scope& scope, const std::vector<VariableGradient>& gradients) {
  const Scope s = scope.Nested("global_norm");
  std::vector<Output> halves;
  for (const auto& [variable, gradient] : gradients) {
    if (!gradient) continue;
    const Output half = ops::L2Loss(s, gradient.values);
    halves.push_back(halves.empty() || half.dtype() == halves[0].dtype() ? half
                                                                         : ops::Cast(s, half, halves[0].dtype()));
  }
  return halves.empty() ? ops::Const(s, 0.0) : ops::Sqrt(s, ops::AddN(s, halves) * 2);
}

std::vector<VariableGradient> ClipByGlobalNorm(const Scope& scope, std::vector<VariableGradient> gradients,
                                               const Input& limit) {
  const Scope s = scope.Nested("clip");
  const Output norm = GlobalNorm(s, gradients);
  const Output scale = ops::Div(s, limit, ops::Maximum(s, norm, limit));
  for (auto& [variable, gradient] : gradients) {
    if (!gradient) continue;
    const DType dtype = gradient.values.dtype();
    gradient.values = ops::Mul(s, gradient.values, dtype == scale.dtype() ? scale : ops::Cast(s, scale, dtype));
  }
  return gradients;
}

std::vector<Operation> UpdatesFor(const Scope& s, Output loss) {
  const internal::NodeList nodes = internal::NodesOf(*s.graph());
  const auto follow_values = [](const Node& node, internal::Follow follow) {
    for (const Output input : node.inputs) follow(NodeOf(input));
  };
  const internal::NodeSet in_loss = internal::Walk(nodes, {&NodeOf(loss)}, follow_values);

  // A layer that is called twice has two updates. Each belongs to the loss that already computes its statistics.
  std::vector<Operation> updates;
  for (const Operation update : s.graph()->collection("update_ops")) {
    bool shares = false, has_its_own = false;
    internal::Walk(nodes, {update.node()}, [&](const Node& node, internal::Follow follow) {
      if (in_loss.Contains(node)) {
        shares = shares || !ReadsOnlyAVariable(node);
      } else {
        has_its_own = has_its_own || TakesStatistics(node);
        follow_values(node, follow);
      }
    });
    if (shares && !has_its_own) updates.push_back(update);
  }
  return updates;
}

}  // namespace sluice::train
