#include "graph/algorithms/order.h"

namespace sluice::internal {

bool ClosesALoop(const Node& node, Output input) {
  return FlowOf(node.op) == Flow::kMerge && FlowOf(NodeOf(input).op) == Flow::kNextIteration;
}

void SortInputsFirst(std::vector<std::unique_ptr<Node>>& nodes) {
  for (int i = 0; i < std::ssize(nodes); ++i) nodes[i]->id = i;
  enum State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(nodes.size(), kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> path;  // A node, and how many of its inputs have been seen.
  const auto open = [&](int index) {
    if (states[index] == kOpen) {
      throw InvalidArgument(nodes[index]->Describe(), " depends on itself, other than through a NextIteration");
    }
    if (states[index] == kDone) return;
    states[index] = kOpen;
    path.emplace_back(index, 0);
  };
  for (int start = 0; start < std::ssize(nodes); ++start) {
    for (open(start); !path.empty();) {
      const Node& node = *nodes[path.back().first];
      const size_t i = path.back().second++, data = node.inputs.size();
      if (i == data + node.control_inputs.size()) {
        states[node.id] = kDone;
        order.push_back(node.id);
        path.pop_back();
      } else if (i >= data || !ClosesALoop(node, node.inputs[i])) {
        const Node& input = NodeOf(i < data ? node.inputs[i].op() : node.control_inputs[i - data]);
        if (!input.graph) open(input.id);
      }
    }
  }
  std::vector<std::unique_ptr<Node>> sorted;
  sorted.reserve(order.size());
  for (const int index : order) sorted.push_back(std::move(nodes[index]));
  nodes = std::move(sorted);
  for (int i = 0; i < std::ssize(nodes); ++i) nodes[i]->id = i;
}

}  // namespace sluice::internal
