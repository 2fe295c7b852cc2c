#include "graph/algorithms/walk.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "graph/ir/graph_impl.h"

namespace sluice::internal {

NodeList NodesOf(const Graph& graph) { return graph.impl().nodes; }

bool NodeSet::Insert(const Node& node) {
  if (members_[node.id]) return false;
  members_[node.id] = true;
  return true;
}

std::vector<const Node*> NodeSet::InOrder() const {
  return NodesWhere(nodes_, [&](const Node& node) { return Contains(node); });
}

Consumers::Consumers(NodeList nodes) : nodes_(nodes), starts_(nodes.size() + 2) {
  for (const auto& node : nodes) ForEachInput(*node, [&](const Node& input) { ++starts_[input.id + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  uses_.resize(starts_.back());
  // Filling a node's uses in moves the entry after its own up to the next node's start.
  const auto next_use = [&](Operation source) -> Use& { return uses_[starts_[NodeOf(source).id + 1]++]; };
  for (const auto& node : nodes) {
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (const Output input = node->inputs[i]) next_use(input) = {node.get(), i, input.index()};
    }
    for (const Operation input : node->control_inputs) next_use(input) = {node.get(), -1, -1};
  }
}

Node* Consumers::Only(Output tensor) const {
  const std::span<const Use> uses = Of(NodeOf(tensor));
  return uses.size() == 1 && uses[0].output == tensor.index() ? uses[0].node : nullptr;
}

std::vector<const Node*> NodesWhere(NodeList nodes, FunctionRef<bool(const Node&)> test) {
  std::vector<const Node*> found;
  for (const auto& node : nodes) {
    if (test(*node)) found.push_back(node.get());
  }
  return found;
}

NodeSet Walk(NodeList nodes, std::vector<const Node*> roots, FunctionRef<void(const Node&, Follow)> step) {
  NodeSet visited(nodes);
  std::vector<const Node*> pending = std::move(roots);
  const auto follow = [&](const Node& next) {
    if (!visited.Contains(next)) pending.push_back(&next);
  };
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (visited.Insert(node)) step(node, follow);
  }
  return visited;
}

NodeSet Upstream(NodeList nodes, std::vector<const Node*> roots) {
  return Walk(nodes, std::move(roots), [](const Node& node, Follow follow) { ForEachInput(node, follow); });
}

NodeSet Downstream(const Consumers& consumers, std::vector<const Node*> roots,
                   FunctionRef<bool(const Consumers::Use&)> carries) {
  return Walk(consumers.nodes(), std::move(roots), [&](const Node& node, Follow follow) {
    for (const Consumers::Use& use : consumers.Of(node)) {
      if (carries(use)) follow(*use.node);
    }
  });
}

std::vector<Operation> Ancestors(const Graph& graph, const std::vector<Operation>& roots,
                                 const std::vector<Output>& fed) {
  const std::shared_lock lock(graph.impl().mutex);
  const std::unordered_set<Output, HandleHash> cut(fed.begin(), fed.end());
  std::vector<const Node*> starts(roots.size());
  std::ranges::transform(roots, starts.begin(), &Operation::node);
  const NodeSet needed = Walk(NodesOf(graph), std::move(starts), [&](const Node& node, Follow follow) {
    for (const Output input : node.inputs) {
      if (input && !cut.contains(input)) follow(NodeOf(input));
    }
    for (const Operation control : node.control_inputs) {
      if (control.num_outputs() != 1 || !cut.contains(control.output())) follow(NodeOf(control));
    }
  });
  std::vector<Operation> operations;
  for (const Node* node : needed.InOrder()) operations.emplace_back(node);
  return operations;
}

// Tarjan's method, without recursion.
std::vector<int> StrongComponents(const std::vector<std::vector<int>>& edges) {
  const int count = static_cast<int>(edges.size());
  std::vector<int> components(count, -1), order(count, -1), lowest(count), open;
  std::vector<std::pair<int, size_t>> path;  // A vertex, and how many of its edges have been followed.
  int seen = 0, closed = 0;
  const auto visit = [&](int vertex) {
    order[vertex] = lowest[vertex] = seen++;
    open.push_back(vertex);
    path.emplace_back(vertex, 0);
  };
  for (int start = 0; start < count; ++start) {
    if (order[start] < 0) visit(start);
    while (!path.empty()) {
      const int vertex = path.back().first;
      if (path.back().second < edges[vertex].size()) {
        const int next = edges[vertex][path.back().second++];
        if (order[next] < 0) {
          visit(next);
        } else if (components[next] < 0) {
          lowest[vertex] = std::min(lowest[vertex], order[next]);
        }
        continue;
      }
      path.pop_back();
      if (!path.empty()) lowest[path.back().first] = std::min(lowest[path.back().first], lowest[vertex]);
      if (lowest[vertex] != order[vertex]) continue;
      for (; components[vertex] < 0; open.pop_back()) components[open.back()] = closed;
      ++closed;
    }
  }
  return components;
}

}  // namespace sluice::internal
