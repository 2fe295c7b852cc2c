#include "graph/algorithms/loop_builder.h"
#include "sluice/ops/control.h"

namespace sluice::ops {
namespace {

using internal::BuildIn;
using internal::GraphImpl;
using internal::GraphLoop;
using internal::LoopBuilder;

// An Identity pins a result to the region that is being built, wherever it was made, and reads a reference there.
Outputs Pinned(const Scope& s, Outputs results) {
  for (Output& result : results) result = s.Apply("Identity", {result});
  return results;
}

Output Predicate(const Scope& s, const Input& predicate) {
  if (predicate.dtype() != DType::kBool || !predicate.shape().CouldBe({})) {
    throw InvalidArgument("the condition of '", s.prefix(), "' must be a bool scalar, but is ", predicate.dtype(),
                          predicate.shape());
  }
  return s.WithName("pred_id").Apply("Identity", {predicate});
}

void CheckNextValue(const Scope& s, size_t i, Output variable, Output next) {
  if (next.dtype() != variable.dtype()) {
    throw InvalidArgument("variable ", i, " of '", s.prefix(), "' is ", variable.dtype(), ", but the body returns ",
                          next.dtype());
  }
  if (!variable.shape().CouldBe(next.shape())) {
    throw InvalidArgument("variable ", i, " of '", s.prefix(), "' has shape ", variable.shape(),
                          ", but the body returns ", next.shape(), "; set WhileOptions::shape_invariants");
  }
}

}  // namespace

Outputs Cond(const Scope& outer, const Input& predicate, const std::function<Outputs(const Scope&)>& if_true,
             const std::function<Outputs(const Scope&)>& if_false) {
  const Scope s = outer.Nested("cond");
  GraphImpl& graph = s.graph()->impl();
  const Output chosen = Predicate(s, predicate);
  const auto build = [&](bool side) {
    const BuildIn branch(graph, graph.regions.Branch(graph.regions.Of(chosen), chosen, side));
    return Pinned(s, (side ? if_true : if_false)(s));
  };
  const Outputs yes = build(true), no = build(false);
  if (yes.size() != no.size()) {
    throw InvalidArgument("the branches of '", s.prefix(), "' return ", yes.size(), " and ", no.size(), " tensors");
  }
  Outputs results;
  for (size_t i = 0; i < yes.size(); ++i)
    results.push_back(AddFlow(graph, "Merge", s.prefix(), {no[i], yes[i]}).output());
  return results;
}

Outputs While(const Scope& outer, const InputList& initial,
              const std::function<Output(const Scope&, const Outputs&)>& condition,
              const std::function<Outputs(const Scope&, const Outputs&)>& body, const WhileOptions& options) {
  const Scope s = outer.Nested("while");
  const std::vector<PartialShape>& invariants = options.shape_invariants;
  if (initial.empty() || (!invariants.empty() && invariants.size() != initial.size())) {
    throw InvalidArgument("'", s.prefix(), "' has ", initial.size(), " variables and ", invariants.size(),
                          " shape invariants; it needs a variable, and an invariant for each or for none");
  }
  GraphImpl& graph = s.graph()->impl();
  GraphLoop loop(graph, graph.building_in, s.prefix());
  std::vector<LoopBuilder::Variable> variables;
  for (size_t i = 0; i < initial.size(); ++i) {
    const Output start = s.Apply("Identity", {initial[i]});
    variables.push_back(loop.Enter(start, invariants.empty() ? start.shape() : invariants[i]));
    CheckNextValue(s, i, variables[i].merge, start);
  }
  const auto each = [&](Output LoopBuilder::Variable::* part) {
    Outputs parts;
    for (const LoopBuilder::Variable& variable : variables) parts.push_back(variable.*part);
    return parts;
  };

  const BuildIn in_frame(graph, loop.frame());
  loop.SetCondition(Predicate(s, condition(s, each(&LoopBuilder::Variable::merge))));
  for (LoopBuilder::Variable& variable : variables) loop.Split(variable);

  const BuildIn in_body(graph, loop.body());
  const Outputs next = body(s, each(&LoopBuilder::Variable::value));
  if (next.size() != variables.size()) {
    throw InvalidArgument("'", s.prefix(), "' has ", variables.size(), " variables, but its body returns ",
                          next.size());
  }
  for (size_t i = 0; i < next.size(); ++i) {
    CheckNextValue(s, i, variables[i].merge, next[i]);
    // What was inferred from the invariant must hold, even where the body's own shape is less well known.
    const PartialShape& invariant = variables[i].merge.shape();
    const bool proven = invariant.Relax(next[i].shape()) == invariant;
    loop.Close(variables[i], proven ? next[i] : s.Apply("EnsureShape", {next[i]}, {{"shape", invariant}}));
  }
  return each(&LoopBuilder::Variable::result);
}

Operation Group(const Scope& s, const std::vector<Operation>& ops) { return s.After(ops).Add("NoOp", {}); }

Operation Assert(const Scope& s, const Input& condition, const InputList& data) {
  InputList inputs = {condition};
  inputs.insert(inputs.end(), data.begin(), data.end());
  if (data.empty()) inputs.emplace_back("the condition is false");
  return s.Add("Assert", inputs, {{"summarize", 10}});
}

Output CheckNumerics(const Scope& s, const Input& x, std::string_view message) {
  return s.Apply("CheckNumerics", {x}, {{"message", message}});
}

}  // namespace sluice::ops
