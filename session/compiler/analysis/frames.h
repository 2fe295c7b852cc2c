#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// The loops of a plan's graph. Frame 0 is the root.
class Frames {
 public:
  // Throws kInvalidArgument if an edge crosses between frames other than through Enter and Exit.
  explicit Frames(const PlanGraph& graph);

  int size() const { return static_cast<int>(frames_.size()); }
  int parent(int frame) const { return frames_[frame].parent; }
  const std::string& name(int frame) const { return frames_[frame].name; }
  // The frame whose instructions include `node`. An Enter runs outside its loop, and an Exit inside.
  int RunsIn(const Node& node) const { return runs_in_[node.id]; }
  // The frame whose nodes read the outputs of `node`.
  int ReadIn(const Node& node) const { return read_in_[node.id]; }

 private:
  struct Frame {
    int parent;
    std::string name;
  };

  std::vector<Frame> frames_ = {{-1, ""}};
  std::vector<int> runs_in_, read_in_;
};

// Whether the node's value is there before a run starts, so that it needs no instruction and is in no frame.
inline bool IsPreloaded(const Node& node) {
  return node.control_inputs.empty() && (node.op == "Const" || IsVariable(node));
}

}  // namespace sluice::internal
