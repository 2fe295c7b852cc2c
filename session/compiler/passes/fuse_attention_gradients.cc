// Joins the nodes that take attention's gradient back to Q, K and V. See ops/fused/attention_gradient.cc.
//
// With P for the softmax and W for P after any later steps, they are dV = W' dO and dW = dO V'; each step's gradient in
// reverse, that of the softmax being (g - sum(g * P)) * P; and then dQ = dS K' and dK' = dS' Q.
#include <algorithm>
#include <cmath>

#include "session/compiler/analysis/liveness.h"
#include "session/compiler/analysis/symbolic_sizes.h"
#include "session/compiler/passes/attention_match.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

using Step = ScoreChain::Step;

bool HasInputs(const Node& node, std::string_view op, Output x, Output y) {
  return node.op == op && (node.inputs == std::vector{x, y} || node.inputs == std::vector{y, x});
}

// The gradient that enters `last`, if that ends the gradient of `softmax`. Adds its nodes to `absorbed`.
Output IntoSoftmaxGradient(const Fusibility& fusibility, const Node& last, Output softmax,
                           std::vector<const Node*>& absorbed) {
  if (last.op != "Mul" || std::ranges::count(last.inputs, softmax) != 1) return {};
  const Node& difference = NodeOf(last.inputs[last.inputs[0] == softmax ? 1 : 0]);
  if (difference.op != "Sub" || NodeOf(difference.inputs[1]).op != "Sum") return {};
  const Output gradient = difference.inputs[0];
  const Node &sum = NodeOf(difference.inputs[1]), &product = NodeOf(sum.inputs[0]);
  const std::optional<Dims> axes = BareInts(sum.inputs[1]);
  const Consumers& consumers = fusibility.consumers();
  if ((axes != Dims{-1} && axes != Dims{softmax.shape().rank() - 1}) || !sum.attrs.Get<bool>("keep_dims") ||
      !HasInputs(product, "Mul", gradient, softmax) || consumers.Of(NodeOf(gradient)).size() != 2 ||
      !consumers.Only(product.output()) || !consumers.Only(sum.output()) || !consumers.Only(difference.output())) {
    return {};
  }
  absorbed.insert(absorbed.end(), {&product, &sum, &difference, &last});
  return gradient;
}

// Whether `node` takes the gradient at its input `i` back through `step`.
bool Undoes(const Node& node, int i, const Step& step) {
  const std::optional<Step> back = ScoreChain::StepAt(node, i);
  if (!back || back->kind != step.kind || back->operand != step.operand || back->inverted != step.inverted)
    return false;
  if (step.kind == ScoreStep::kScale) return std::abs(back->number - step.number) <= 1e-6 * std::abs(step.number);
  return back->number == 0;
}

class GradientMatch {
 public:
  GradientMatch(const Fusibility& fusibility, const SymbolicSizes& sizes, const ScoreChain& chain)
      : fusibility_(fusibility), sizes_(sizes), chain_(chain), softmax_(chain.softmax() - chain.steps.data()) {}

  // `last` may end the softmax's gradient.
  bool Match(const Node& last) {
    const Output entering = IntoSoftmaxGradient(fusibility_, last, ScoresAfter(softmax_ + 1), absorbed_);
    return entering && MatchUpwards(entering) && MatchProducts(MatchDownwards(last.output()));
  }

  void Fuse(PlanGraph& graph, const Liveness& liveness) const {
    const Node& like = *(products_[0] ? products_[0] : products_[1])->node;
    const auto can_move = [&](const Node* node) {
      return node->control_inputs.empty() && fusibility_.CanDelay(*node, like);
    };
    std::vector<const Node*> recomputed = chain_.nodes();
    recomputed.insert(recomputed.end(), chain_.weighing.transposes.begin(), chain_.weighing.transposes.end());
    const auto can_repeat = [&](const Node* node) { return fusibility_.CanDelay(*node, like); };
    // The gradient of V now waits for V too.
    const auto can_join = [&](const std::optional<BatchedProduct>& product) {
      return !product ||
             (liveness.Of(*product->node) == liveness.Of(like) && of_weights_->b.tensor.op().id() < product->node->id);
    };
    if (!std::ranges::all_of(absorbed_, can_move) || !std::ranges::all_of(recomputed, can_repeat) ||
        !std::ranges::all_of(products_, can_join)) {
      return;
    }
    std::vector<Output> inputs;
    Attrs attrs = {{"broadcasts", Broadcasts(*of_weights_)},
                   {"summed_to", summed_to_},
                   {"v_order", of_weights_->b.Transposed().order},
                   {"gradient_order", of_weights_->a.order}};
    chain_.Describe(graph, like, inputs, attrs);
    inputs.insert(inputs.end(), {of_weights_->b.tensor, of_weights_->a.tensor});
    constexpr std::string_view kOrders[] = {"dq_order", "dk_order", "dv_order"};
    for (int i = 0; i < 3; ++i)
      attrs.Set(kOrders[i], products_[i] ? products_[i]->Result(fusibility_).second : of_weights_->order);
    Node& fused = graph.Add(like, "_AttentionGrad", std::move(inputs), std::move(attrs));
    for (const Node* node : absorbed_) TakeOver(fused, *node);
    for (const Node* node : recomputed) TakeOver(fused, *node);
    for (int i = 0; i < 3; ++i) {
      if (!products_[i]) continue;
      const Node& result = *products_[i]->Result(fusibility_).first;
      graph.Replace(result.output(), fused.output(i));
      graph.ReplaceControl(result, Operation(&fused));
    }
  }

 private:
  Output ScoresAfter(size_t steps) const {
    return (steps == 0 ? chain_.weighing.node : chain_.steps[steps - 1].node)->output();
  }

  // Whether `node` ends Reshape(Sum(g, axes), shape), which undoes a broadcast of the scores after so many steps.
  bool Unbroadcasts(const Node& node, size_t steps) {
    if (node.op != "Reshape" || !fusibility_.consumers().Only(node.inputs[0])) return false;
    const Node& sum = NodeOf(node.inputs[0]);
    if (sum.op != "Sum" || NodeOf(sum.inputs[1]).op != "BroadcastGradientArgs") return false;
    const std::optional<Dims> own = sizes_.ValueOf(sum.inputs[1].op().input(sum.inputs[1].index()));
    const std::optional<Dims>& wanted = sizes_.ShapeOf(ScoresAfter(steps));
    if (!own || !wanted || sizes_.ValueOf(node.inputs[1]) != wanted) return false;
    // A product's gradient looks at the batch's sizes alone.
    if (own != wanted && own != Dims(std::span(*wanted).first(wanted->size() - 2))) return false;
    const auto met = std::ranges::count_if(std::span(chain_.steps).first(steps), TakesOperand, &Step::kind);
    summed_to_ = summed_to_ < 0 ? met : std::min(summed_to_, met);
    absorbed_.insert(absorbed_.end(), {&sum, &node});
    return true;
  }

  // From the softmax's gradient to dW = dO V'.
  bool MatchUpwards(Output gradient) {
    const auto step_up = [&](Output to) {
      gradient = to;
      return fusibility_.consumers().Only(to) != nullptr;
    };
    for (size_t steps = softmax_ + 1;; ++steps) {
      while (Unbroadcasts(NodeOf(gradient), steps)) {
        if (!step_up(gradient.op().input(0).op().input(0))) return false;
      }
      if (steps == chain_.steps.size()) break;
      const Node& node = *absorbed_.emplace_back(&NodeOf(gradient));
      int i = 0;
      while (i < std::ssize(node.inputs) && !Undoes(node, i, chain_.steps[steps])) ++i;
      if (i == std::ssize(node.inputs) || !step_up(node.inputs[i])) return false;
    }
    of_weights_ = BatchedProduct::Making(fusibility_, NodeOf(gradient));
    if (of_weights_) Absorb(*of_weights_);
    return of_weights_.has_value();
  }

  // From the softmax's gradient to that of Q K, which it returns. Null if something else is in the way.
  Output MatchDownwards(Output gradient) {
    const Consumers& consumers = fusibility_.consumers();
    for (size_t steps = softmax_;; --steps) {
      while (const Node* sum = consumers.Only(gradient)) {
        const Node* reshape = sum->op == "Sum" && sum->inputs[0] == gradient ? consumers.Only(sum->output()) : nullptr;
        if (!reshape || !Unbroadcasts(*reshape, steps)) break;
        gradient = reshape->output();
      }
      if (steps == 0) return gradient;
      const Step& step = chain_.steps[steps - 1];
      if (step.kind == ScoreStep::kAdd) continue;
      const Consumers::Use* use = consumers.Only(gradient) ? consumers.Of(NodeOf(gradient)).data() : nullptr;
      if (!use || use->is_control() || !Undoes(*use->node, use->input, step)) return {};
      gradient = absorbed_.emplace_back(use->node)->output();
    }
  }

  // Whether `use` multiplies a tensor of scores, or its transpose, by `other`. If so, it is noted as output `i`.
  bool MatchProduct(int i, const Consumers::Use& use, bool transposed, const OrderedMatrices& other) {
    if (use.is_control() || products_[i]) return false;
    const std::optional<BatchedProduct> product =
        BatchedProduct::Reading(fusibility_, *use.node, use.input, transposed);
    if (!product || product->b != other) return false;
    products_[i] = product;
    Absorb(*product);
    absorbed_.push_back(product->Result(fusibility_).first);
    return true;
  }

  bool MatchProducts(Output of_scores) {
    if (!of_scores) return false;
    const Consumers& consumers = fusibility_.consumers();
    for (const Consumers::Use& use : consumers.Of(NodeOf(of_scores))) {
      if (!MatchProduct(0, use, false, chain_.weighing.b.Transposed()) &&
          !MatchProduct(1, use, true, chain_.weighing.a))
        return false;
    }
    for (const Consumers::Use& use : consumers.Of(NodeOf(ScoresAfter(chain_.steps.size()))))
      MatchProduct(2, use, true, of_weights_->a);
    return products_[0] || products_[1];
  }

  void Absorb(const BatchedProduct& product) {
    absorbed_.push_back(product.node);
    absorbed_.insert(absorbed_.end(), product.transposes.begin(), product.transposes.end());
  }

  const Fusibility& fusibility_;
  const SymbolicSizes& sizes_;
  const ScoreChain& chain_;
  const size_t softmax_;  // Its place among the steps.
  std::vector<const Node*> absorbed_;
  std::optional<BatchedProduct> of_weights_;
  std::optional<BatchedProduct> products_[3];  // The gradients of Q, K and V.
  int64_t summed_to_ = -1;
};

}  // namespace

void FuseAttentionGradients(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  const Consumers& consumers = fusibility.consumers();
  // The scores that any product reads, and may be differentiated.
  std::vector<ScoreChain> chains;
  for (const auto& node : graph.nodes()) {
    for (int i = 0; i < 2 && node->inputs.size() == 2; ++i) {
      const auto reads = [&](bool transposed) {
        return BatchedProduct::Reading(fusibility, *node, i, transposed).has_value();
      };
      std::optional<ScoreChain> chain =
          reads(false) || reads(true) ? ScoreChain::Behind(fusibility, node->inputs[i]) : std::nullopt;
      if (chain && chain->softmax() && consumers.Of(*chain->softmax()->node).size() > 2)
        chains.push_back(std::move(*chain));
    }
  }
  if (chains.empty()) return;
  const SymbolicSizes sizes(graph);
  const Liveness liveness(graph, Liveness::Loops::kFollowed);
  NodeSet matched(graph.nodes());
  for (const ScoreChain& chain : chains) {
    for (const Consumers::Use& use : consumers.Of(*chain.softmax()->node)) {
      GradientMatch match(fusibility, sizes, chain);
      if (!matched.Contains(*use.node) && match.Match(*use.node) && matched.Insert(*use.node))
        match.Fuse(graph, liveness);
    }
  }
  graph.Tidy();
}

}  // namespace sluice::internal
