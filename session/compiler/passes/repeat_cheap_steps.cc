// A gradient reads many values of the forward pass that are one cheap step from another, such as x / 2. Computing such
// a value again, as part of the program that reads it, costs less than writing it to memory and reading it back.
#include <algorithm>

#include "session/compiler/passes/element_groups.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// In nodes. A nearer reader may well join the same program.
constexpr int kFar = 48;
constexpr int kMostRepeatedSteps = 3;

// Whether `node` takes a few cycles for a vector, and holding its inputs takes no more memory than holding its result.
bool IsCheap(const Node& node) {
  constexpr int64_t kMostBlockCycles = 8;
  if (StepOf(node).empty() || !node.control_inputs.empty() || !IsFloating(node.outputs[0].dtype)) return false;
  const std::optional<ElementFunction> function = ElementFunction::Find(node.op, DType::kFloat, node.attrs);
  const auto is_large = [&](Output input) { return !IsSmaller(input.shape(), node.outputs[0].shape); };
  return function && function->block_cycles() <= kMostBlockCycles && std::ranges::count_if(node.inputs, is_large) <= 1;
}

Output Repeat(PlanGraph& graph, const Fusibility& fusibility, const Node& node, const Node& reader, int steps) {
  std::vector<Output> inputs = node.inputs;
  for (Output& input : inputs) {
    const Node& source = NodeOf(input);
    // An earlier copy has the id of its reader, and isn't among the nodes that `fusibility` knows.
    const bool would_be_held =
        !IsSmaller(input.shape(), node.outputs[0].shape) && graph.nodes()[source.id].get() == &source;
    if (steps > 1 && would_be_held && IsCheap(source) && fusibility.CanAbsorb(input, reader))
      input = Repeat(graph, fusibility, source, reader, steps - 1);
  }
  Node& copy = graph.Add(reader, node.op, std::move(inputs), node.attrs);
  copy.name = node.name;
  return copy.output();
}

}  // namespace

void RepeatCheapSteps(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    const std::span<const Consumers::Use> uses = fusibility.consumers().Of(node);
    const auto is_far = [&](const Consumers::Use& use) { return use.node->id - node.id > kFar; };
    const auto far = std::ranges::find_if(uses, is_far);
    const auto is_a_step = [&](const Consumers::Use& use) {
      return !use.is_control() && !StepOf(*use.node).empty() && fusibility.CanDelay(node, *use.node);
    };
    if (far == uses.begin() || far == uses.end() || !IsCheap(node) || !std::ranges::all_of(uses, is_a_step)) return;
    const Output again = Repeat(graph, fusibility, node, *far->node, kMostRepeatedSteps);
    for (const Consumers::Use& use : std::span(far, uses.end())) use.node->inputs[use.input] = again;
  });
}

}  // namespace sluice::internal
