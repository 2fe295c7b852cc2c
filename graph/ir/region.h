// Loops and branches, recovered from the nodes themselves, so that built and imported graphs are treated alike.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "graph/ir/node.h"

namespace sluice::internal {

// A set of tensors that are all live at once, or all dead. A loop's frame is one, and its body is the branch of that
// frame where its LoopCond is true.
class Region {
 public:
  enum class Kind : uint8_t { kRoot, kLoop, kBranch };

  bool Contains(const Region* other) const;
  // The nearest loop that is or holds this region, or else the root.
  Region* frame();
  bool is_loop() const { return kind == Kind::kLoop; }
  bool is_loop_body() const { return kind == Kind::kBranch && side && NodeOf(predicate).flow == Flow::kLoopCond; }

  Kind kind = Kind::kRoot;
  Region* parent = nullptr;

  std::string frame_name;  // Of a loop.
  int64_t parallel_iterations = 10;
  Output predicate;  // Of a branch, which is live when it equals `side`.
  bool side = false;
  Region* opposite = nullptr;

  // For building in it: a node that runs exactly when it is live, and the outer tensors that were brought in.
  Operation pivot;
  std::unordered_map<Output, Output, HandleHash> captured;
};

class Regions {
 public:
  Region* root() { return &root_; }
  Region* Loop(Region* parent, const std::string& frame_name);
  Region* Branch(Region* parent, Output predicate, bool side);
  bool HasLoop(const std::string& frame_name) const { return loops_.contains(frame_name); }

  // Where `tensor` is.
  Region* Of(Output tensor);
  // The innermost region among those of a node's inputs.
  Region* OfInputs(const Node& node);
  // Sets node.region. Its inputs have theirs, back edges aside.
  void Assign(Node& node);

 private:
  Region root_;
  std::deque<Region> all_;
  std::map<std::string, std::map<Region*, Region*>> loops_;  // By name, and then by enclosing frame.
  std::unordered_map<Output, std::map<Region*, Region*>, HandleHash> false_branches_;  // By predicate and parent.
};

}  // namespace sluice::internal
