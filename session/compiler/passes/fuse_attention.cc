// Joins two batched products and the softmax between them, with the transposes around. See ops/fused/attention.cc.
//
// Between the first product and the softmax there may be, in this order, scalings, an added mask, and selections.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/linalg/equation.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A product of [batch..., rows, depth] by [batch..., depth, cols]. Each order lists the axes of its tensor that those
// are.
struct BatchedProduct {
  Output a, b;
  Dims a_order, b_order;
  Dims order;  // As for Transpose, from [batch..., rows, cols] to the node's output.
  bool broadcasts = false;
};

Dims OrderOfMatrices(int rank, bool transposed = false) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (transposed) std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

// Where in `term` each of `labels` is. None unless the two have just the same labels.
std::optional<Dims> PlacesIn(const std::string& term, const std::string& labels) {
  Dims places;
  for (const char label : labels) {
    if (std::ranges::count(term, label) != 1 || std::ranges::count(labels, label) != 1) return std::nullopt;
    places.push_back(static_cast<int64_t>(term.find(label)));
  }
  if (term.size() != labels.size()) return std::nullopt;
  return places;
}

// The scores, which are input `scores` or else the output, give the order of the batch's axes and say which is the
// rows.
std::optional<BatchedProduct> FromEinsum(const Node& node, std::optional<int> scores) {
  const std::string& text = node.attrs.Get<std::string>("equation");
  if (text.find('.') != std::string::npos) return std::nullopt;
  const Equation equation = Equation::Parse(text, 2);
  const std::string& of_scores = scores ? equation.inputs[*scores] : equation.output;
  const std::string batch = of_scores.substr(0, of_scores.size() - 2);
  const char row = of_scores[batch.size()];
  const int a = scores.value_or(equation.inputs[0].find(row) == std::string::npos ? 1 : 0);
  const std::string &of_a = equation.inputs[a], &of_b = equation.inputs[1 - a];
  const size_t depth = of_a.find_first_not_of(batch + row);
  const size_t col = equation.output.find_first_not_of(batch + row);
  if (depth == std::string::npos || col == std::string::npos) return std::nullopt;
  const std::optional<Dims> a_order = PlacesIn(of_a, batch + row + of_a[depth]);
  const std::optional<Dims> b_order = PlacesIn(of_b, batch + of_a[depth] + equation.output[col]);
  const std::optional<Dims> order = PlacesIn(batch + row + equation.output[col], equation.output);
  if (!a_order || !b_order || !order) return std::nullopt;
  return BatchedProduct{node.inputs[a], node.inputs[1 - a], *a_order, *b_order, *order};
}

// A known rank shows that the node's own checks have passed.
std::optional<BatchedProduct> AsBatchedProduct(const Node& node, std::optional<int> scores = std::nullopt) {
  if (!node.Computes("BatchMatMulV2") && node.op != "Einsum") return std::nullopt;
  const int rank = node.outputs[0].shape.rank();
  const auto fits = [&](Output tensor) { return tensor.dtype() == DType::kFloat && tensor.shape().rank() == rank; };
  if (rank < 3 || node.inputs.size() != 2 || !fits(node.output()) || !std::ranges::all_of(node.inputs, fits))
    return std::nullopt;
  if (node.op == "Einsum") return FromEinsum(node, scores);
  if (scores == 1) return std::nullopt;
  return BatchedProduct{node.inputs[0],
                        node.inputs[1],
                        OrderOfMatrices(rank, node.attrs.Get<bool>("adj_x")),
                        OrderOfMatrices(rank, node.attrs.Get<bool>("adj_y")),
                        OrderOfMatrices(rank),
                        node.op != "BatchMatMul"};
}

struct Scaling {
  Output input;
  float factor;
};

// x * c, c * x and x / c scale x, for a constant scalar c; c / x does not.
std::optional<Scaling> AsScaling(const Node& node) {
  if (node.op != "Mul" && node.op != "RealDiv") return std::nullopt;
  const std::optional<float> first = NumberIn(node.inputs[0]), second = NumberIn(node.inputs[1]);
  if (node.op == "Mul" && first) return Scaling{node.inputs[1], *first};
  if (!second) return std::nullopt;
  return Scaling{node.inputs[0], node.op == "Mul" ? *second : 1 / *second};
}

bool LooksLikeScores(Output tensor) {
  const std::optional<Scaling> scaling = AsScaling(NodeOf(tensor));
  return AsBatchedProduct(NodeOf(scaling ? scaling->input : tensor)).has_value();
}

// Gathers the nodes that one _Attention would stand for, from its result upwards.
class Match {
 public:
  Match(PlanGraph& graph, const Fusibility& fusibility, Node& last)
      : graph_(graph), fusibility_(fusibility), last_(last) {}

  // `order` is the result's.
  void Fuse(const Node& mixing_node, const BatchedProduct& mixing, const Dims& order) {
    const int rank = order.size();
    if (&mixing_node != &last_) absorbed_.push_back(&mixing_node);
    const Node* softmax = Take(mixing.a);
    if (!softmax || softmax->op != "Softmax" || mixing.a_order != OrderOfMatrices(rank)) return;
    const Node* node = PastScalings(PastMask(PastSelections(PastShift(Take(softmax->inputs[0])))));
    const std::optional<BatchedProduct> weighing = node ? AsBatchedProduct(*node) : std::nullopt;
    if (!weighing || weighing->order != OrderOfMatrices(rank) || !std::isnormal(scale_)) return;
    const auto fits = [&](Output tensor) { return tensor.shape().has_rank() && tensor.shape().rank() <= rank; };
    if ((mask_ && !fits(mask_)) || !std::ranges::all_of(selections_, fits, &Selection::condition)) return;

    attrs_ = {{"scale", scale_}, {"broadcasts", weighing->broadcasts || mixing.broadcasts}, {"order", order}};
    AddOperand("q_order", weighing->a, weighing->a_order);
    AddOperand("k_order", weighing->b, weighing->b_order);
    AddOperand("v_order", mixing.b, mixing.b_order);
    AddMasks();
    for (const Node* absorbed : absorbed_) TakeOver(last_, *absorbed);
    last_.name = mixing_node.name;
    PlanGraph::Rewrite(last_, "_Attention", inputs_, attrs_);
  }

 private:
  struct Selection {
    Output condition;
    bool hides_if;
    float hidden;
  };

  const Node* Take(Output tensor) {
    return fusibility_.CanAbsorb(tensor, last_) ? absorbed_.emplace_back(&NodeOf(tensor)) : nullptr;
  }

  // Each of these steps up past one kind of node, if that is there, and gives null if something else needs the one
  // above. Adding a small number to every score changes only a softmax's rounding.
  const Node* PastShift(const Node* node) {
    const std::optional<float> shift = node && node->Computes("Add") ? NumberIn(node->inputs[1]) : std::nullopt;
    return shift && std::abs(*shift) <= 1 ? Take(node->inputs[0]) : node;
  }

  const Node* PastSelections(const Node* node) {
    while (node && node->op == "SelectV2") {
      const bool hides_if = NumberIn(node->inputs[1]).has_value();
      const std::optional<float> hidden = NumberIn(node->inputs[hides_if ? 1 : 2]);
      if (!hidden) return nullptr;
      selections_.insert(selections_.begin(), {node->inputs[0], hides_if, *hidden});
      node = Take(node->inputs[hides_if ? 2 : 1]);
    }
    return node;
  }

  const Node* PastMask(const Node* node) {
    if (!node || !node->Computes("Add")) return node;
    const int scores = LooksLikeScores(node->inputs[0]) ? 0 : 1;
    mask_ = node->inputs[1 - scores];
    return Take(node->inputs[scores]);
  }

  const Node* PastScalings(const Node* node) {
    while (const std::optional<Scaling> scaling = node ? AsScaling(*node) : std::nullopt) {
      scale_ *= scaling->factor;
      node = Take(scaling->input);
    }
    return node;
  }

  void AddOperand(std::string_view name, Output tensor, Dims order) {
    const Node& source = NodeOf(tensor);
    if (IsPermutation(source) && fusibility_.CanDelay(source, last_)) {
      const Dims moved = *BareInts(absorbed_.emplace_back(&source)->inputs[1]);
      for (int64_t& axis : order) axis = moved[axis];
      tensor = source.inputs[0];
    }
    inputs_.push_back(tensor);
    attrs_.Set(name, order);
  }

  void AddMasks() {
    if (mask_) inputs_.push_back(mask_);
    std::vector<float> hidden;
    for (const Selection& each : selections_) {
      inputs_.push_back(each.hides_if ? graph_.Add(last_, "LogicalNot", {each.condition}).output() : each.condition);
      hidden.push_back(each.hidden);
    }
    attrs_.Set("masks", mask_ ? 1 : 0).Set("selections", hidden.size()).Set("hidden", hidden);
  }

  PlanGraph& graph_;
  const Fusibility& fusibility_;
  Node& last_;
  std::vector<const Node*> absorbed_;
  std::vector<Output> inputs_;
  Attrs attrs_;
  Output mask_;
  std::vector<Selection> selections_;  // In the order that they apply.
  float scale_ = 1;
};

}  // namespace

void FuseAttention(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (node.inputs.size() != 2 || !IsOnCpu(node)) return;
    const std::optional<BatchedProduct> mixing = AsBatchedProduct(node, NodeOf(node.inputs[0]).op == "Softmax" ? 0 : 1);
    if (!mixing) return;
    const int last_axis = mixing->order.size() - 1;
    Node* after = fusibility.consumers().Only(node.output());
    if (after && IsPermutation(*after) && fusibility.CanDelay(node, *after)) {
      Dims order = *BareInts(after->inputs[1]);
      for (int64_t& axis : order) axis = mixing->order[axis];
      if (order.back() == last_axis) return Match(graph, fusibility, *after).Fuse(node, *mixing, order);
    }
    if (mixing->order.back() == last_axis) Match(graph, fusibility, node).Fuse(node, *mixing, mixing->order);
  });
}

}  // namespace sluice::internal
