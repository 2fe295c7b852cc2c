#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <shared_mutex>
#include <unordered_map>

#include "graph/region.h"

namespace sluice::internal {

// Hands out names that differ, by adding "_1", "_2" and so on.
class NameSet {
 public:
  std::string Unique(const std::string& wanted);
  // Returns whether it was new.
  bool Insert(std::string_view name) { return next_suffix_.try_emplace(std::string(name), 1).second; }

 private:
  std::unordered_map<std::string, int> next_suffix_;
};

// A Graph's contents. The one thread that adds nodes may read them freely; any other holds `mutex` shared.
class GraphImpl {
 public:
  // The GraphDef version of TensorFlow 1.14.
  static constexpr int kProducer = 38;

  explicit GraphImpl(Graph& owner) : owner_(owner) {}

  // Takes nodes that are bound, in order, and named apart from all others.
  void Append(std::span<std::unique_ptr<Node>> fresh);
  // Binds `node` to its op, infers its outputs and adds it just as it is. Throws, naming it, if it doesn't fit.
  Operation Add(Node node);
  // Closes a loop. `merge` was added with a stand-in as its last input.
  void SetBackEdge(Operation merge, Output next_iteration);
  // Replaces what inference found, for a tensor that nothing reads yet.
  void SetShape(Output tensor, PartialShape shape);

  mutable std::shared_mutex mutex;
  std::vector<std::unique_ptr<Node>> nodes;
  std::unordered_map<std::string_view, const Node*> by_name;
  std::map<int, Variable> declared_variables;  // By node id.
  std::map<std::string, std::vector<Output>, std::less<>> collections;
  int producer = kProducer;
  std::string unread_fields;  // The rest of the imported GraphDefs, serialized: their function libraries, mostly.

  // The rest is for the thread that adds nodes alone.
  NameSet node_names, scope_names;
  int64_t seed = 0;
  Regions regions;
  // New nodes go here, whichever scope adds them.
  Region* building_in = regions.root();
  // While gradients are built: gives the tensor to use in place of one from the forward graph.
  std::function<Output(Output)> substitute;

 private:
  Graph& owner_;
};

// The variable node that a reference or a handle leads back to, through loops, branches and Identity. Null if none.
const Node* VariableBehind(Output tensor);

}  // namespace sluice::internal
