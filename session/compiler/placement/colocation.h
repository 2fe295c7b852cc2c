// Sets of nodes that share a device.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class Groups {
 public:
  explicit Groups(int size);

  int Of(const Node& node);
  void Join(const Node& a, const Node& b) { parents_[Of(a)] = Of(b); }

 private:
  std::vector<int> parents_;
};

// Whether input `i` of `node` is a reference that it writes or hands on, a handle, or a list.
bool IsHandleInput(const Node& node, int i);

// Those that must: the users of one variable or container, and the two ends of a back edge.
Groups FindTies(const PlanGraph& graph);
// Those, joined with the ones that ask to.
Groups Colocate(const PlanGraph& graph, Groups ties);

// The names in the node's "_class".
std::vector<std::string_view> ColocatedNames(const Node& node);

}  // namespace sluice::internal
