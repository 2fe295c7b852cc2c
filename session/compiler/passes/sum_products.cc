// Turns sums of products A' B, which is what a weight's gradient is, into running sums that make no term on its own.
// See ops/fused/product_sum.cc.
#include <algorithm>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

bool IsTerm(const Fusibility& fusibility, Output tensor, const Node& sum) {
  const Node& node = NodeOf(tensor);
  return node.op == "MatMul" && tensor.dtype() == DType::kFloat && node.attrs.Get<bool>("transpose_a") &&
         !node.attrs.Get<bool>("transpose_b") && fusibility.CanAbsorb(tensor, sum);
}

// Makes `product` add itself to `sum`, or start a sum if that is null. It keeps its place in the order, so its operands
// are freed as early as they were.
Output AddTerm(Output sum, Output product, bool broadcasts) {
  Node& node = PlanGraph::Mutable(product);
  std::vector<Output> inputs = node.inputs;
  if (sum) inputs.push_back(sum);
  PlanGraph::Rewrite(node, "_AddProduct", std::move(inputs), {{"broadcasts", broadcasts}});
  return node.output();
}

void End(Node& node, Output sum, bool broadcasts) {
  const PartialShape shape = node.outputs[0].shape;
  PlanGraph::Rewrite(node, "_EndProductSum", {sum}, {{"broadcasts", broadcasts}});
  node.outputs[0].shape = shape;
}

// AddN and AccumulateNV2. A chain of them goes on with the running sum of the one before.
void SumTerms(PlanGraph& graph, const Fusibility& fusibility, Node& node) {
  Output sum;
  std::vector<Output> products, others;
  for (const Output input : node.inputs) {
    const Node& source = NodeOf(input);
    if (!sum && source.op == "_EndProductSum" && source.control_inputs.empty() &&
        !source.attrs.Get<bool>("broadcasts") && fusibility.CanAbsorb(input, node)) {
      sum = source.inputs[0];
    } else if (IsTerm(fusibility, input, node)) {
      products.push_back(input);
    } else {
      others.push_back(input);
    }
  }
  if (products.size() < (sum ? 1 : 2)) return;
  std::ranges::sort(products, {}, [](Output product) { return product.op().id(); });
  for (const Output product : products) sum = AddTerm(sum, product, false);
  if (others.empty() && node.op == "AddN") return End(node, sum, false);
  others.push_back(graph.Add(node, "_EndProductSum", {sum}, {{"broadcasts", false}}).output());
  PlanGraph::Rewrite(node, node.op, std::move(others), Without(node.attrs, {"N"}));
}

// A loop variable that nothing in the loop reads but to add a product to it.
void SumAcrossIterations(PlanGraph& graph, const Fusibility& fusibility, Node& merge) {
  const Consumers& consumers = fusibility.consumers();
  Node* const branch = consumers.Only(merge.output());
  if (merge.inputs.size() != 2 || !branch || branch->op != "Switch" || consumers.Of(*branch).size() != 2) return;
  const int back = IsBackEdge(merge.inputs[1]);
  Node &enter = PlanGraph::Mutable(merge.inputs[1 - back]), &next = PlanGraph::Mutable(merge.inputs[back]);
  if (enter.op != "Enter" || enter.attrs.Get<bool>("is_constant") || next.op != "NextIteration") return;
  const Node& add = NodeOf(next.inputs[0]);
  const bool adds_two = add.Computes("Add") || (add.op == "AddN" && add.inputs.size() == 2);
  if (!adds_two || !consumers.Only(enter.output()) || !consumers.Only(next.output()) ||
      !fusibility.CanAbsorb(add.output(), next) || !fusibility.CanDelay(enter, add)) {
    return;
  }
  const int carried = add.inputs[1] == branch->output(1) ? 1 : 0;
  const auto leaving = std::ranges::find(consumers.Of(*branch), 0, &Consumers::Use::output);
  if (add.inputs[carried] != branch->output(1) || !IsTerm(fusibility, add.inputs[1 - carried], add) ||
      leaving == consumers.Of(*branch).end() || leaving->node->op != "Exit") {
    return;
  }
  Node& exit = *leaving->node;
  const auto elsewhere = [&](const Node* node) { return node->device != add.device; };
  if (std::ranges::any_of(std::initializer_list<const Node*>{&merge, branch, &exit}, elsewhere)) return;

  enter.inputs[0] = graph.Add(enter, "_BeginProductSum", {enter.inputs[0]}).output();
  for (Node* node : {&enter, &merge, branch, &next}) {
    node->attrs.Set("T", DType::kVariant);
    for (int i = 0; i < (node == branch ? 2 : 1); ++i) node->outputs[i] = {.dtype = DType::kVariant, .shape = {}};
  }
  next.inputs[0] = AddTerm(branch->output(1), add.inputs[1 - carried], add.op != "AddN");
  TakeOver(PlanGraph::Mutable(next.inputs[0]), add);
  Node& new_exit = graph.Add(exit, "Exit", {branch->output(0)});
  new_exit.control_inputs = std::exchange(exit.control_inputs, {});
  End(exit, new_exit.output(), true);
}

}  // namespace

void SumProducts(PlanGraph& graph) {
  if (!graph.HasProducts()) return;
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (node.op == "AddN" || node.op == "AccumulateNV2") SumTerms(graph, fusibility, node);
    if (node.op == "Merge") SumAcrossIterations(graph, fusibility, node);
  });
}

}  // namespace sluice::internal
