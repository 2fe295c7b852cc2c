// What goes into each stack, TensorArray and list, without which little is known about the inside of a gradient's loop.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class Stores {
 public:
  struct Write {
    Output value;
    bool by_rows = false;  // Each of its rows is an element.
  };
  using Writes = std::vector<Write>;

  // A node that gives an element, or some stacked.
  struct Read {
    const Writes* writes;  // All that it could be. Readers of one store share this.
    int output = 0;
    bool by_rows = false;
  };

  explicit Stores(const PlanGraph& graph);

  // None unless `node` reads a store whose writes are all plain to see, and there are some.
  std::optional<Read> ReadBy(const Node& node) const;

 private:
  struct Store {
    Writes writes;
    bool escapes = false;  // It may be written in a way that isn't followed.
  };

  void FollowHandles(const PlanGraph& graph);
  void FollowLists(const PlanGraph& graph);

  std::vector<int> store_of_;  // By node, that of its output 0, or -1.
  std::vector<Store> stores_;
};

}  // namespace sluice::internal
