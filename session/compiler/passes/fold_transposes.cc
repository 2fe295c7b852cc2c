// Leaves a transpose of matrices to the product that reads or makes them.
#include <algorithm>
#include <optional>
#include <utility>

#include "session/compiler/passes/attention_match.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

bool SwapsLastTwoAxes(const Node& node) {
  std::optional<Dims> order = node.op == "Transpose" ? BareInts(node.inputs[1]) : std::nullopt;
  if (!order || order->size() < 2 || node.inputs[0].shape().rank() != order->size()) return false;
  std::swap(order->back(), (*order)[order->size() - 2]);
  for (int i = 0; i < order->size(); ++i) {
    if ((*order)[i] != i) return false;
  }
  return true;
}

// The transpose of a batch of products A B is B' A'.
void SwapOperands(const Fusibility& fusibility, Node& transpose) {
  const Node& product = NodeOf(transpose.inputs[0]);
  const auto is_batch = [](Output operand) { return operand.dtype() == DType::kFloat && operand.shape().rank() > 2; };
  if (product.op != "BatchMatMulV2" || !std::ranges::all_of(product.inputs, is_batch) ||
      !fusibility.CanAbsorb(product.output(), transpose))
    return;
  // Attention can write its result only by rows.
  const std::optional<ScoreChain> scores = ScoreChain::Behind(fusibility, product.inputs[0]);
  if (scores && scores->softmax()) return;
  TakeOver(transpose, product);
  transpose.name = product.name;
  PlanGraph::Rewrite(transpose, product.op, {product.inputs[1], product.inputs[0]},
                     {{"adj_x", !product.attrs.Get<bool>("adj_y")}, {"adj_y", !product.attrs.Get<bool>("adj_x")}});
}

}  // namespace

void FoldTransposes(PlanGraph& graph) {
  if (!graph.HasProducts()) return;
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (SwapsLastTwoAxes(node)) SwapOperands(fusibility, node);
    const bool batched = node.Computes("BatchMatMulV2");
    if (node.op != "MatMul" && !batched) return;
    for (const int i : {0, 1}) {
      const Node& transpose = NodeOf(node.inputs[i]);
      // An adjoint would conjugate too.
      if (!SwapsLastTwoAxes(transpose) || IsComplex(node.inputs[i].dtype()) || !fusibility.CanDelay(transpose, node))
        continue;
      constexpr std::string_view kAdjoints[] = {"adj_x", "adj_y"}, kTransposes[] = {"transpose_a", "transpose_b"};
      const std::string_view flag = batched ? kAdjoints[i] : kTransposes[i];
      node.attrs.Set(flag, !node.attrs.Get<bool>(flag));
      node.inputs[i] = transpose.inputs[0];
      TakeOver(node, transpose);
    }
  });
}

}  // namespace sluice::internal
