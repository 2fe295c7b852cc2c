// Gathers element-wise nodes whose results only each other read into groups, and makes a program of each.
#include <algorithm>

#include "session/compiler/analysis/invariance.h"
#include "session/compiler/passes/element_groups.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// All of a program's inputs exist at once, where the nodes would have freed some before others were made.
constexpr size_t kMostSteps = 16, kMostComputedInputs = 6;

class Grouper {
 public:
  Grouper(const PlanGraph& graph, const Fusibility& fusibility, const Invariance& invariance)
      : fusibility_(fusibility), invariance_(invariance), roots_(graph.size()) {}

  bool IsTaken(const Node& node) const { return roots_[node.id] != nullptr; }

  // The nodes that can be computed as part of `root`.
  ElementGroup Grow(const Node& root) {
    ElementGroup members;
    frontier_ = {&root};
    const auto is_large = [&](const Node* node) { return !IsSmaller(node->outputs[0].shape, root.outputs[0].shape); };
    size_t large_inputs = 1;  // Of those that are left out, or yet to be looked at.
    while (!frontier_.empty() && members.size() < kMostSteps && large_inputs < kMostComputedInputs) {
      const Node& node = *frontier_.back();
      frontier_.pop_back();
      if (&node != &root && !CanJoin(node, root)) continue;
      large_inputs -= is_large(&node);
      roots_[node.id] = &root;
      members.push_back(&node);
      for (const Output input : node.inputs) {
        const auto place = std::ranges::lower_bound(frontier_, NodeOf(input).id, {}, &Node::id);
        if (ConstantValue(input) || (place != frontier_.end() && *place == &NodeOf(input))) continue;
        frontier_.insert(place, &NodeOf(input));
        large_inputs += is_large(&NodeOf(input));
      }
    }
    std::ranges::reverse(members);
    return members;
  }

 private:
  bool CanJoin(const Node& node, const Node& root) const {
    // A chain of sums is there to free each term as it comes.
    const auto stays_inside = [&](const Consumers::Use& use) {
      return roots_[use.node->id] == &root && !(node.op == "AddN" && use.node->op == "AddN");
    };
    const bool is_cached = invariance_.IsRunInvariant(node) && !invariance_.IsRunInvariant(root);
    return !is_cached && !IsTaken(node) && !StepOf(node).empty() && fusibility_.CanDelay(node, root) &&
           std::ranges::all_of(fusibility_.consumers().Of(node), stays_inside);
  }

  const Fusibility& fusibility_;
  const Invariance& invariance_;
  std::vector<const Node*> roots_;
  std::vector<const Node*> frontier_;  // By id. The latest goes first, so a node's readers are settled before it is.
};

}  // namespace

void FuseElementwise(PlanGraph& graph, Results results) {
  const Fusibility fusibility(graph);
  const Frames frames(graph);
  const Invariance invariance(graph, frames);
  Grouper grouper(graph, fusibility, invariance);
  std::vector<ElementGroup> groups, updates;
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& root = *graph.nodes()[id];
    if (grouper.IsTaken(root)) continue;
    if (ReducingOf(root)) groups.push_back({&root});
    // On a CPU's scalars, the nodes are quicker than a program.
    if (StepOf(root).empty() || (root.outputs[0].shape.rank() == 0 && IsOnCpu(root))) continue;
    ElementGroup members = grouper.Grow(root);
    (UpdateEnding(fusibility, members) ? updates : groups).push_back(std::move(members));
  }
  if (results == Results::kSeveral) MergeGroups(graph, fusibility, frames, invariance, groups);
  for (const ElementGroup& members : updates) RewriteAsUpdate(*UpdateEnding(fusibility, members), members);
  for (const ElementGroup& members : groups) {
    if (members.size() > 1) RewriteAsProgram(graph, fusibility, members);
  }
  graph.Tidy();
}

}  // namespace sluice::internal
