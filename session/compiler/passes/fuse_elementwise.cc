// Gathers element-wise float32 nodes whose results only each other read into one _ElementwiseProgram.
#include <algorithm>
#include <set>

#include "ops/math/loops.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// All of a program's inputs exist at once, where the nodes would have freed some before others were made.
constexpr size_t kMostSteps = 16, kMostComputedInputs = 6;

// The op as a step of a program, or an empty string if it can't be one.
std::string StepOf(const Node& node) {
  const auto is_float = [](Output tensor) { return tensor.dtype() == DType::kFloat; };
  if (node.inputs.empty() || node.inputs.size() > 2 || node.outputs.size() != 1 || !is_float(node.output()) ||
      !std::ranges::all_of(node.inputs, is_float)) {
    return "";
  }
  if (node.op == "AddN") return node.inputs.size() == 2 ? node.op : "";
  if (node.op == "BiasAdd") {  // Where its checks are sure to pass, it is an addition.
    const PartialShape &value = node.inputs[0].shape(), &bias = node.inputs[1].shape();
    const bool plain = node.attrs.Get<std::string>("data_format") == "NHWC" && value.rank() >= 2 && bias.rank() == 1 &&
                       value.dim(-1).Is(bias.dim(0).value());
    return plain ? "Add" : "";
  }
  const std::optional<ElementFunction> function = ElementFunction::Find(node.op, DType::kFloat, node.attrs);
  return function && function->arity() == std::ssize(node.inputs) ? node.op : "";
}

struct Later {
  bool operator()(const Node* a, const Node* b) const { return a->id > b->id; }
};

class Grouper {
 public:
  explicit Grouper(const PlanGraph& graph) : fusibility_(graph), roots_(graph.size()) {}

  bool IsTaken(const Node& node) const { return roots_[node.id] != nullptr; }

  // The nodes that can be computed as part of `root`, in order and with it last.
  std::vector<const Node*> Grow(const Node& root) {
    std::vector<const Node*> members;
    std::set<const Node*, Later> frontier = {&root};  // Latest first, so a node's readers are settled before it is.
    size_t left_out = 0;
    while (!frontier.empty() && members.size() < kMostSteps && frontier.size() + left_out < kMostComputedInputs) {
      const Node& node = *frontier.extract(frontier.begin()).value();
      if (&node != &root && !CanJoin(node, root)) {
        ++left_out;
        continue;
      }
      roots_[node.id] = &root;
      members.push_back(&node);
      for (const Output input : node.inputs) {
        if (!ConstantValue(input)) frontier.insert(&NodeOf(input));
      }
    }
    std::ranges::reverse(members);
    return members;
  }

 private:
  bool CanJoin(const Node& node, const Node& root) const {
    // A chain of two-term sums is there to free each term as it comes.
    const auto stays_inside = [&](const Consumers::Use& use) {
      return use.input >= 0 && roots_[use.node->id] == &root && !(node.op == "AddN" && use.node->op == "AddN");
    };
    return !IsTaken(node) && !StepOf(node).empty() && fusibility_.CanDelay(node, root) &&
           std::ranges::all_of(fusibility_.consumers().Of(node), stays_inside);
  }

  Fusibility fusibility_;
  std::vector<const Node*> roots_;
};

void RewriteAsProgram(Node& root, const std::vector<const Node*>& members) {
  std::vector<Output> values;
  for (const Node* member : members) {
    for (const Output input : member->inputs) {
      if (!std::ranges::count(members, &NodeOf(input)) && !std::ranges::count(values, input)) values.push_back(input);
    }
  }
  std::vector<Output> inputs = values;
  std::vector<std::string> ops, names;
  std::vector<float> alphas;
  Dims operands;
  for (const Node* member : members) {
    ops.push_back(StepOf(*member));
    names.push_back(member->name);
    alphas.push_back(member->attrs.GetOr("alpha", 0.0F));
    for (const Output input : member->inputs) operands.push_back(std::ranges::find(values, input) - values.begin());
    values.push_back(member->output());
    if (member != &root) TakeOver(root, *member);
  }
  PlanGraph::Rewrite(root, "_ElementwiseProgram", std::move(inputs),
                     {{"ops", ops}, {"names", names}, {"operands", operands}, {"alphas", alphas}});
}

}  // namespace

void FuseElementwise(PlanGraph& graph) {
  Grouper grouper(graph);
  for (int id = graph.size() - 1; id >= 0; --id) {
    Node& root = *graph.nodes()[id];
    // On scalars, the nodes are quicker than a program.
    if (grouper.IsTaken(root) || StepOf(root).empty() || root.outputs[0].shape.rank() == 0) continue;
    const std::vector<const Node*> members = grouper.Grow(root);
    if (members.size() > 1) RewriteAsProgram(root, members);
  }
  graph.Tidy();
}

}  // namespace sluice::internal
