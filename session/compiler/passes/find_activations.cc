// Finds swish, hard swish and GELU, which have no op of their own in TensorFlow. Each is x times a gate of x, and
// libraries differ in how they group the factors. So a product is flattened into its constant and its other factors.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// To within the rounding of a few float32 constants.
bool IsAbout(double value, double wanted) { return std::abs(value - wanted) <= 1e-6 * std::abs(wanted); }

class ActivationMatch {
 public:
  ActivationMatch(const Fusibility& fusibility, Node& root) : fusibility_(fusibility), root_(root) {}

  void Rewrite() {
    Product product;
    if (!AddFactorsOf(root_, product) || product.factors.size() != 2) return;
    const size_t in_product = absorbed_.size();
    for (const int i : {0, 1}) {
      absorbed_.resize(in_product);
      const Output x = product.factors[i];
      const std::string_view op = ActivationWith(x, product.factors[1 - i], product.constant);
      if (op.empty()) continue;
      for (const Node* node : absorbed_) TakeOver(root_, *node);
      return PlanGraph::Rewrite(root_, op, {x});
    }
  }

 private:
  // No spelling takes more nodes, and the limit keeps a long chain of products from costing its square.
  static constexpr size_t kMostNodes = 14;

  struct Product {
    double constant = 1;
    std::vector<Output> factors;
  };

  // The node behind `tensor`, if only this activation uses it.
  const Node* Take(Output tensor) {
    if (absorbed_.size() == kMostNodes || !fusibility_.CanAbsorb(tensor, root_)) return nullptr;
    return absorbed_.emplace_back(&NodeOf(tensor));
  }

  static bool IsProduct(const Node& node) {
    return node.op == "Mul" || node.op == "Neg" || (node.op == "RealDiv" && NumberIn(node.inputs[1]));
  }

  bool AddFactorsOf(const Node& node, Product& product) {
    if (!IsProduct(node)) return false;
    AddFactor(node.inputs[0], product);
    if (node.op == "Mul") AddFactor(node.inputs[1], product);
    if (node.op == "Neg") product.constant = -product.constant;
    if (node.op == "RealDiv") product.constant /= *NumberIn(node.inputs[1]);
    return true;
  }

  void AddFactor(Output tensor, Product& product) {
    if (const std::optional<double> number = NumberIn(tensor)) {
      product.constant *= *number;
    } else if (IsProduct(NodeOf(tensor)) && Take(tensor)) {
      AddFactorsOf(NodeOf(tensor), product);
    } else {
      product.factors.push_back(tensor);
    }
  }

  bool IsMultiple(Output tensor, double factor, Output x) {
    Product product;
    AddFactor(tensor, product);
    return product.factors == std::vector{x} && IsAbout(product.constant, factor);
  }

  // The other operand, if `node` adds `number` to it.
  static Output WithoutTerm(const Node* node, double number) {
    if (!node || !node->Computes("Add")) return {};
    if (NumberIn(node->inputs[1]) == number) return node->inputs[0];
    return NumberIn(node->inputs[0]) == number ? node->inputs[1] : Output();
  }

  // The op that computes constant * x * gate, or an empty string.
  std::string_view ActivationWith(Output x, Output gate, double constant) {
    constexpr double kRootHalf = std::numbers::sqrt2 / 2;
    const Node* node = Take(gate);
    if (!node) return "";
    if (node->op == "Sigmoid" && node->inputs[0] == x && constant == 1) return "_Swish";
    if (node->op == "Relu6" && IsAbout(constant, 1.0 / 6))
      return WithoutTerm(Take(node->inputs[0]), 3) == x ? "_HardSwish" : "";
    if (!IsAbout(constant, 0.5)) return "";
    if (node->op == "Erfc") return IsMultiple(node->inputs[0], -kRootHalf, x) ? "_Gelu" : "";
    const Output term = WithoutTerm(node, 1);
    const Node* curve = term ? Take(term) : nullptr;
    if (curve && curve->op == "Tanh") return IsGeluCubic(curve->inputs[0], x) ? "_TanhGelu" : "";
    return curve && curve->op == "Erf" && IsMultiple(curve->inputs[0], kRootHalf, x) ? "_Gelu" : "";
  }

  // Whether `tensor` is sqrt(2 / pi) * (x + 0.044715 * x^3).
  bool IsGeluCubic(Output tensor, Output x) {
    Product outer, cubic;
    AddFactor(tensor, outer);
    const Node* sum = outer.factors.size() == 1 ? Take(outer.factors[0]) : nullptr;
    if (!sum || !sum->Computes("Add") || std::ranges::count(sum->inputs, x) != 1) return false;
    AddFactor(sum->inputs[sum->inputs[0] == x ? 1 : 0], cubic);
    const Node* power = cubic.factors.size() == 1 ? Take(cubic.factors[0]) : nullptr;
    const bool cubes = power ? power->op == "Pow" && power->inputs[0] == x && NumberIn(power->inputs[1]) == 3
                             : cubic.factors == std::vector{x, x, x};
    return cubes && IsAbout(cubic.constant, 0.044715) && IsAbout(outer.constant, std::sqrt(2 / std::numbers::pi));
  }

  const Fusibility& fusibility_;
  Node& root_;
  std::vector<const Node*> absorbed_;
};

}  // namespace

void FindActivations(PlanGraph& graph) {
  if (!graph.HasAnyOf({"Sigmoid", "Relu6", "Erf", "Erfc", "Tanh"}) || !graph.HasAnyOf({"Mul"})) return;
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    const bool is_float = node.outputs.size() == 1 && node.outputs[0].dtype == DType::kFloat;
    if (is_float) ActivationMatch(fusibility, node).Rewrite();
  });
}

}  // namespace sluice::internal
