// Recognises the parts of attention, however they are spelt. See ops/fused/scores.h.
#pragma once

#include "ops/fused/score_steps.h"
#include "session/compiler/passes/fusion.h"

namespace sluice::internal {

// A batch of matrices. `order` lists the axes of the tensor that are the formula's.
struct OrderedMatrices {
  OrderedMatrices Transposed() const;
  friend bool operator==(const OrderedMatrices&, const OrderedMatrices&) = default;

  Output tensor;
  Dims order;
};

// A BatchMatMul or an Einsum, as a [batch..., rows, depth] by b [batch..., depth, cols]. Each is traced back through
// any Transpose.
struct BatchedProduct {
  // With the output's axes as they are.
  static std::optional<BatchedProduct> Making(const Fusibility& fusibility, const Node& node);
  // With input `i` for `a`, and its axes as they are, or else with the last two swapped.
  static std::optional<BatchedProduct> Reading(const Fusibility& fusibility, const Node& node, int i, bool transposed);

  // The node that gives the result, which is a Transpose if only that reads the product, and the result's order.
  std::pair<Node*, Dims> Result(const Fusibility& fusibility) const;

  const Node* node;
  OrderedMatrices a, b;
  Dims order;  // As for Transpose, from [batch..., rows, cols] to the node's output.
  std::vector<const Node*> transposes;
};

// The nodes from a product of queries and keys to some tensor of scores.
struct ScoreChain {
  struct Step {
    ScoreStep kind;
    const Node* node;
    Output scores;   // What it starts from.
    Output operand;  // If it takes one.
    float number = 0;
    bool inverted = false;  // It subtracts its operand, or hides where that is true.
  };

  // Null unless `scores` is the end of such a chain.
  static std::optional<ScoreChain> Behind(const Fusibility& fusibility, Output scores);
  // `node` as a step that starts from its input `i`, if it is one.
  static std::optional<Step> StepAt(const Node& node, int i);

  const Step* softmax() const;
  std::vector<const Node*> nodes() const;
  // Gives the first inputs and the attributes of an op on these scores, which will take the place of `like`.
  void Describe(PlanGraph& graph, const Node& like, std::vector<Output>& inputs, Attrs& attrs) const;

  BatchedProduct weighing;
  std::vector<Step> steps;
};

// Whether a product may repeat one operand's matrices to meet the other's.
inline bool Broadcasts(const BatchedProduct& product) {
  return product.node->op != "BatchMatMul" && product.node->op != "Einsum";
}

}  // namespace sluice::internal
