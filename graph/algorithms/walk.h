// Every search of a graph, or of a plan's or a function's nodes, goes through these.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/ir/node.h"

namespace sluice::internal {

// All the nodes of a Graph, a plan or a function. Each node's id is its index.
using NodeList = std::span<const std::unique_ptr<Node>>;

NodeList NodesOf(const Graph& graph);

// Some of the nodes of one NodeList.
class NodeSet {
 public:
  explicit NodeSet(NodeList nodes) : nodes_(nodes), members_(nodes.size()) {}

  bool Contains(const Node& node) const { return members_[node.id]; }
  bool Contains(Operation op) const { return Contains(NodeOf(op)); }
  // Returns whether it is new.
  bool Insert(const Node& node);
  // In the order of their ids. The list must not have changed since this set was made.
  std::vector<const Node*> InOrder() const;

 private:
  NodeList nodes_;
  std::vector<bool> members_;
};

// Calls `visit` with the node behind each data input and control input. An input that isn't connected yet is skipped.
template <typename Visit>
void ForEachInput(const Node& node, Visit visit) {
  for (const Output input : node.inputs) {
    if (input) visit(NodeOf(input));
  }
  for (const Operation input : node.control_inputs) visit(NodeOf(input));
}

// Who reads each node, as the nodes stood when this was made.
class Consumers {
 public:
  struct Use {
    bool is_control() const { return input < 0; }

    Node* node;
    int input;   // -1 for a control edge.
    int output;  // -1 for a control edge.
  };

  explicit Consumers(NodeList nodes);
  explicit Consumers(const Graph& graph) : Consumers(NodesOf(graph)) {}

  NodeList nodes() const { return nodes_; }
  // One for each edge, in the order of the readers' ids.
  std::span<const Use> Of(const Node& node) const {
    return {uses_.data() + starts_[node.id], uses_.data() + starts_[node.id + 1]};
  }
  // The node that reads `tensor`, if that is the only use of any kind of the node that makes it. Otherwise null.
  Node* Only(Output tensor) const;

 private:
  NodeList nodes_;
  std::vector<Use> uses_;
  std::vector<size_t> starts_;  // Of each node's uses, by its id.
};

// The nodes of `nodes` that pass `test`.
std::vector<const Node*> NodesWhere(NodeList nodes, FunctionRef<bool(const Node&)> test);

// Calls `step` once for each of `roots`, and for each node that a step hands to `follow`, and returns them all. It
// doesn't recurse, so a graph may be of any depth.
using Follow = FunctionRef<void(const Node&)>;
NodeSet Walk(NodeList nodes, std::vector<const Node*> roots, FunctionRef<void(const Node&, Follow follow)> step);

// `roots` and all that they depend on, through data and control edges.
NodeSet Upstream(NodeList nodes, std::vector<const Node*> roots);
// `roots` and all that depends on them, through the edges that `carries` accepts.
NodeSet Downstream(const Consumers& consumers, std::vector<const Node*> roots,
                   FunctionRef<bool(const Consumers::Use&)> carries);

// The nodes that running `roots` needs, themselves included, when `fed` are given. In the order of their ids.
std::vector<Operation> Ancestors(const Graph& graph, const std::vector<Operation>& roots,
                                 const std::vector<Output>& fed = {});

// For each vertex, the number of its strongly connected component. `edges` has each vertex's successors, and a
// component is numbered after all those that its edges lead to.
std::vector<int> StrongComponents(const std::vector<std::vector<int>>& edges);

}  // namespace sluice::internal
