// The gradient of a loop is a loop with as many trips. It carries the gradient of each forward variable from the last
// iteration back to the first, and a running total for each invariant.
#include "gradients/engine/loop_gradient.h"

#include <algorithm>

#include "gradients/engine/aggregate.h"
#include "gradients/engine/like.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"

namespace sluice::internal {
namespace {

class LoopGradient {
 public:
  LoopGradient(Output loop_cond, const Path& path, Tape& tape, Terms& terms)
      : graph_(NodeOf(loop_cond).graph->impl()), loop_cond_(loop_cond), path_(path), tape_(tape), terms_(terms) {}

  void Build(const std::vector<const Node*>& members, FunctionRef<void()> visit_body) {
    outside_ = tape_.Mirror(NodeOf(loop_cond_).region->parent);
    std::vector<Variable> variables;
    for (const Node* node : members) {
      if (node->flow == Flow::kMerge && std::ranges::any_of(node->inputs, IsBackEdge))
        variables.push_back(Describe(*node));
      CheckShape(*node);
    }

    backward_ = &tape_.BeginLoop(loop_cond_);
    for (Variable& variable : variables) {
      variable.gradient = Carry(variable.last_gradient, variable.merge.shape());
      if (path_.Has(variable.next)) terms_.Add(variable.next, variable.gradient.value, backward_->body());
    }
    visit_body();
    for (const Variable& variable : variables) Close(variable);
    for (const Node* node : members) {
      if (node->flow == Flow::kEnter && node->attrs.Get<bool>("is_constant")) SumOverIterations(*node);
    }
    tape_.EndLoop();
  }

 private:
  struct Variable {
    Output initial, merge, next;
    Output last_gradient;  // That of its value when the loop ends.
    LoopBuilder::Variable gradient;
  };

  static Error Irregular(const Node& node) {
    return Unimplemented("can't differentiate through ", node.Describe(), ": it isn't wired as in a while loop");
  }

  void CheckShape(const Node& node) const {
    if (node.flow == Flow::kExit) {
      const Node& fork = NodeOf(node.inputs[0]);
      if (!IsFork(fork) || node.inputs[0].index() != 0 || NodeOf(fork.inputs[0]).flow != Flow::kMerge)
        throw Irregular(node);
    } else if (node.flow == Flow::kEnter && !node.attrs.Get<bool>("is_constant")) {
      const auto is_merge = [](const Consumers::Use& use) {
        return use.is_control() || use.node->flow == Flow::kMerge;
      };
      if (!std::ranges::all_of(path_.consumers().Of(node), is_merge)) throw Irregular(node);
    }
  }

  bool IsFork(const Node& node) const { return node.flow == Flow::kSwitch && node.inputs[1] == loop_cond_; }

  Variable Describe(const Node& merge) {
    const bool back_edge_first = IsBackEdge(merge.inputs[0]);
    if (merge.inputs.size() != 2 || NodeOf(merge.inputs[back_edge_first]).flow != Flow::kEnter) throw Irregular(merge);
    Variable variable{.initial = merge.inputs[back_edge_first].op().input(0),
                      .merge = merge.output(),
                      .next = merge.inputs[!back_edge_first].op().input(0)};

    const Scope s = terms_.ScopeFor(variable.merge);
    std::vector<Gradient> results;
    for (const Consumers::Use& fork : path_.consumers().Of(merge)) {
      if (fork.input != 0 || !IsFork(*fork.node)) continue;
      for (const Consumers::Use& exit : path_.consumers().Of(*fork.node)) {
        if (exit.is_control() || exit.node->flow != Flow::kExit || !path_.Passes(exit.node->output())) continue;
        if (const Gradient result = terms_.Total(exit.node->output())) results.push_back(result);
      }
    }
    const BuildIn build_in(graph_, outside_);
    variable.last_gradient =
        results.empty() ? ZerosLike(s, LastValue(variable, s)) : Aggregate(s, results, Aggregation::kAddN).ToDense(s);
    return variable;
  }

  // Something with the shape that the variable ends with.
  Output LastValue(const Variable& variable, const Scope& s) {
    if (variable.merge.shape().IsFullyKnown() && variable.merge.dtype() != DType::kVariant) return variable.merge;
    const Operation fork = AddFlow(graph_, "Switch", s.prefix(), {variable.merge, loop_cond_});
    return AddFlow(graph_, "Exit", s.prefix(), {fork.output(0)}).output();
  }

  // A new variable of the backward loop.
  LoopBuilder::Variable Carry(Output initial, const PartialShape& invariant) {
    LoopBuilder::Variable variable = backward_->Enter(graph_.substitute(initial), invariant);
    backward_->Split(variable);
    return variable;
  }

  void Close(const Variable& variable) {
    const Scope s = terms_.ScopeFor(variable.merge);
    const Gradient earlier = terms_.Total(variable.merge);
    const BuildIn in_body(graph_, backward_->body());
    backward_->Close(variable.gradient, graph_.substitute(earlier ? earlier.ToDense(s) : ZerosLike(s, variable.merge)));
    if (path_.Has(variable.initial)) terms_.Add(variable.initial, variable.gradient.result, outside_);
  }

  void SumOverIterations(const Node& enter) {
    const Gradient term = terms_.Total(enter.output());
    if (!term) return;
    const Output invariant = enter.inputs[0];
    const Scope s = terms_.ScopeFor(enter.output());
    const auto accumulate = [&](Output initial, const PartialShape& shape, const auto& combine) {
      const LoopBuilder::Variable total = Carry(initial, shape);
      const BuildIn in_body(graph_, backward_->body());
      backward_->Close(total, combine(total.value));
      return total.result;
    };

    const BuildIn build_in(graph_, outside_);
    const PartialShape shape = GradientShape(invariant);
    if (!term.is_sparse()) {
      const auto add = [&](Output total) {
        return total.dtype() == DType::kVariant ? ops::AddN(s, {total, term.values}) : ops::Add(s, total, term.values);
      };
      return terms_.Add(invariant, accumulate(ZerosLike(s, invariant), shape, add), outside_);
    }
    const Gradient none = NoRowsLike(s, term, invariant);
    const auto append = [&](Output rows) {
      return [&s, rows](Output total) { return ops::Concat(s, {total, rows}, 0); };
    };
    const Output values = accumulate(none.values, shape.WithDim(0, {}), append(term.values));
    terms_.Add(invariant, {values, accumulate(none.indices, {-1}, append(term.indices)), none.dense_shape}, outside_);
  }

  GraphImpl& graph_;
  const Output loop_cond_;
  const Path& path_;
  Tape& tape_;
  Terms& terms_;
  Region* outside_ = nullptr;  // Where the backward loop is.
  GraphLoop* backward_ = nullptr;
};

}  // namespace

void AddLoopGradient(Output loop_cond, const std::vector<const Node*>& members, const Path& path, Tape& tape,
                     Terms& terms, FunctionRef<void()> visit_body) {
  LoopGradient(loop_cond, path, tape, terms).Build(members, visit_body);
}

}  // namespace sluice::internal
