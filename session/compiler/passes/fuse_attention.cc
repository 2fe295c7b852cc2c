// Joins two batched products and the softmax between them, with the masks and transposes around. See
// ops/fused/attention.cc.
#include <algorithm>

#include "session/compiler/passes/attention_match.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// Dropout, and the gradient of a broadcast, ask for the shape of the scores. That needn't make them exist.
void AskShapesOfOperands(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  const NodeSet before_a_softmax =
      Walk(graph.nodes(), NodesWhere(graph.nodes(), [](const Node& node) { return node.op == "Softmax"; }),
           [&](const Node& node, Follow follow) {
             const std::optional<ScoreChain> chain =
                 node.op == "Softmax" ? ScoreChain::Behind(fusibility, node.output()) : std::nullopt;
             for (const Node* earlier : chain ? chain->nodes() : std::vector<const Node*>()) follow(*earlier);
           });
  graph.ForEach([&](Node& node) {
    if (node.op != "Shape") return;
    const std::optional<ScoreChain> chain = ScoreChain::Behind(fusibility, node.inputs[0]);
    if (!chain || !before_a_softmax.Contains(*chain->weighing.node)) return;
    std::vector<Output> inputs;
    Attrs attrs = {{"out_type", node.outputs[0].dtype}};
    chain->Describe(graph, node, inputs, attrs);
    for (const Node* skipped : chain->nodes()) TakeOver(node, *skipped);
    for (const Node* skipped : chain->weighing.transposes) TakeOver(node, *skipped);
    node.parts.clear();
    PlanGraph::Rewrite(node, "_ScoresShape", std::move(inputs), std::move(attrs));
  });
}

// Returns whether input `i` of `node` is the scores, and it has fused them.
bool FuseAt(PlanGraph& graph, const Fusibility& fusibility, Node& node, int i) {
  const std::optional<BatchedProduct> mixing = BatchedProduct::Reading(fusibility, node, i, /*transposed=*/false);
  const std::optional<ScoreChain> chain = mixing ? ScoreChain::Behind(fusibility, node.inputs[i]) : std::nullopt;
  if (!chain || !chain->softmax()) return false;
  auto [last, order] = mixing->Result(fusibility);
  const auto keeps_last_axis = [](const Dims& axes) { return axes.back() == axes.size() - 1; };
  if (!keeps_last_axis(order)) std::tie(last, order) = std::pair(&node, mixing->order);
  std::vector<const Node*> absorbed = chain->nodes();
  const auto is_private = [&, last = last](const Node* part) { return fusibility.CanAbsorb(part->output(), *last); };
  if (!keeps_last_axis(order) || !std::ranges::all_of(absorbed, is_private)) return false;

  std::vector<Output> inputs;
  Attrs attrs = {{"broadcasts", Broadcasts(*mixing)}, {"v_order", mixing->b.order}, {"order", order}};
  chain->Describe(graph, *last, inputs, attrs);
  inputs.push_back(mixing->b.tensor);
  absorbed.insert(absorbed.end(), chain->weighing.transposes.begin(), chain->weighing.transposes.end());
  absorbed.insert(absorbed.end(), mixing->transposes.begin(), mixing->transposes.end());
  if (last != &node) absorbed.push_back(&node);
  for (const Node* part : absorbed) TakeOver(*last, *part);
  last->name = node.name;
  PlanGraph::Rewrite(*last, "_Attention", std::move(inputs), std::move(attrs));
  return true;
}

}  // namespace

void FuseAttention(PlanGraph& graph) {
  if (!graph.HasAnyOf({"Softmax"})) return;
  FuseAttentionGradients(graph);
  AskShapesOfOperands(graph);
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (node.inputs.size() == 2 && !FuseAt(graph, fusibility, node, 0)) FuseAt(graph, fusibility, node, 1);
  });
}

}  // namespace sluice::internal
