#include "graph/algorithms/walk.h"

#include <algorithm>
#include <unordered_set>

#include "graph/ir/node.h"

namespace sluice::internal {

std::vector<Operation> Ancestors(const Graph& graph, std::vector<Operation> roots, const std::vector<Output>& fed) {
  const std::unordered_set<Output, HandleHash> cut(fed.begin(), fed.end());
  std::vector<bool> seen(graph.num_operations());
  std::vector<Operation> needed;
  while (!roots.empty()) {
    const Operation op = roots.back();
    roots.pop_back();
    if (seen[op.id()]) continue;
    seen[op.id()] = true;
    needed.push_back(op);
    for (const Output input : NodeOf(op).inputs) {
      if (input && !cut.contains(input)) roots.push_back(input.op());
    }
    for (const Operation control : NodeOf(op).control_inputs) {
      if (control.num_outputs() != 1 || !cut.contains(control.output())) roots.push_back(control);
    }
  }
  std::ranges::sort(needed, {}, &Operation::id);
  return needed;
}

std::vector<std::vector<Operation>> Consumers(const Graph& graph) {
  const std::vector<Operation> operations = graph.operations();
  std::vector<std::vector<Operation>> consumers(operations.size());
  for (const Operation op : operations) {
    for (const Output input : NodeOf(op).inputs) {
      if (input) consumers[input.op().id()].push_back(op);
    }
  }
  return consumers;
}

}  // namespace sluice::internal
