// Algebraic clean-up. Every rule is exact: it keeps NaN, infinities and the sign of zero, so x * 0 and x + 0 stay.
#include <algorithm>
#include <cmath>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// The value of a constant with one float32, float64 or integer element, which is sure not to widen `other` by
// broadcasting.
std::optional<double> NumberBeside(Output constant, Output other) {
  const Tensor* value = BareConstant(constant);
  if (!value || value->size() != 1 || value->rank() > std::max(other.shape().rank(), 0)) return {};
  if (value->dtype() == DType::kFloat) return value->scalar<float>();
  if (value->dtype() == DType::kDouble) return value->scalar<double>();
  if (value->dtype() == DType::kInt32 || value->dtype() == DType::kInt64) return static_cast<double>(value->ToInt());
  return {};
}

// The input that `node` gives back unchanged, or null.
Output Unchanged(const Node& node) {
  const std::string& op = node.op;
  const Output x = node.inputs[0];
  if (op == "Cast") return x.dtype() == node.outputs[0].dtype ? x : Output();
  if (node.inputs.size() != 2) return {};
  const Output y = node.inputs[1];
  if (op == "Mul" && NumberBeside(x, y) == 1) return y;
  if (op == "Mul" || op == "RealDiv" || op == "Pow") return NumberBeside(y, x) == 1 ? x : Output();
  if (op == "Sub") return NumberBeside(y, x) == 0 && !std::signbit(*NumberBeside(y, x)) ? x : Output();
  const bool is_reduction = op == "Sum" || op == "Mean";
  if (!is_reduction && op != "Reshape" && op != "Tile" && op != "BroadcastTo" && op != "Transpose") return {};
  const std::optional<Dims> ints = BareInts(y);
  if (!ints) return {};
  if (is_reduction) return ints->empty() ? x : Output();
  if (op != "Transpose") return x.shape().IsFullyKnown() && x.shape() == node.outputs[0].shape ? x : Output();
  return ints->size() == x.shape().rank() && IsPermutation(node) && std::ranges::is_sorted(*ints) ? x : Output();
}

void MergeTransposes(PlanGraph& graph, const Fusibility& fusibility, Node& node) {
  const Node& first = NodeOf(node.inputs[0]);
  if (!IsPermutation(node) || !IsPermutation(first) || !fusibility.CanDelay(first, node)) return;
  const Dims earlier = *BareInts(first.inputs[1]);
  Dims order = *BareInts(node.inputs[1]);
  for (int64_t& axis : order) axis = earlier[axis];
  node.inputs = {first.inputs[0], graph.AddConstant(node, Tensor::OfInts(node.inputs[1].dtype(), order))};
  TakeOver(node, first);
}

// Older graphs spell LeakyRelu as Maximum(alpha * x, x).
void FindLeakyRelu(const Fusibility& fusibility, Node& node) {
  for (const int i : {0, 1}) {
    const Output x = node.inputs[i];
    const Node& product = NodeOf(node.inputs[1 - i]);
    if (product.op != "Mul" || x.dtype() != DType::kFloat || !std::ranges::count(product.inputs, x)) continue;
    const double alpha = NumberBeside(product.inputs[product.inputs[0] == x ? 1 : 0], x).value_or(0);
    if (!(alpha > 0 && alpha <= 1) || !fusibility.CanAbsorb(product.output(), node)) continue;
    TakeOver(node, product);
    return PlanGraph::Rewrite(node, "LeakyRelu", {x}, {{"alpha", static_cast<float>(alpha)}});
  }
}

}  // namespace

void Simplify(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (node.inputs.empty() || node.outputs.size() != 1) return;
    if (node.op == "Transpose") MergeTransposes(graph, fusibility, node);
    if (node.op == "Maximum") FindLeakyRelu(fusibility, node);
    // v * 1 is a way to take a copy of a variable before it changes.
    const Output same = Unchanged(node);
    if (same && !fusibility.ViewsAVariable(same)) PlanGraph::Rewrite(node, "Identity", {same});
  });
}

}  // namespace sluice::internal
