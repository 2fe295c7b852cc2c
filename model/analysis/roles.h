// The part that each node plays in a graph: what it follows from, and what it goes into.
#pragma once

#include <unordered_set>
#include <vector>

#include "graph/algorithms/walk.h"

namespace sluice::internal {

// Whether its name is other than the one that a builder would make up, such as "strided_slice_2" for a StridedSlice.
bool HasChosenName(Operation op);
// Whether it turns a value for each example into a figure for them all, or into a loss.
bool IsMeasuring(const Node& node);
bool ReadsOnlyShapes(const Node& node);
// Whether its first input is the bytes of one image or sound file.
bool DecodesAFile(const Node& node);
// Whether it writes a variable of the session, as the assignments to a frozen graph's constants do not.
bool WritesAVariable(const Node& node);

class Roles {
 public:
  Roles(const Graph& graph, Output saver_path);

  const Graph& graph() const { return graph_; }
  const std::vector<Operation>& operations() const { return operations_; }
  const Consumers& consumers() const { return consumers_; }
  const std::vector<Output>& inputs() const { return inputs_; }
  std::vector<Output> InputsOf(const std::vector<Operation>& roots, const std::vector<Output>& fed) const;

  // It is or follows a saver, initialiser, gradient, optimizer or summary node.
  bool IsAside(Operation op) const { return aside_.Contains(op); }
  // Running it is sure to change something.
  bool HasSideEffects(Operation op) const { return side_effects_.Contains(op); }
  // It is or follows an optimizer's update.
  bool Trains(Operation op) const { return trains_.Contains(op); }
  // Its value, and not just its shape, follows from an input's, or from weights.
  bool IsFromInput(Operation op) const { return from_input_.Contains(op); }
  bool IsFromWeights(Operation op) const { return from_weights_.Contains(op); }
  // It can't run without an input, or without a label.
  bool NeedsInput(Operation op) const { return needs_input_.Contains(op); }
  bool NeedsLabel(Operation op) const { return needs_label_.Contains(op); }
  // It goes into a reduction or a loss.
  bool IsMeasured(Operation op) const { return measured_.Contains(op); }
  // Anyone could have meant it as an output.
  bool IsResult(Operation op) const;
  // It can use the value of what it reads, for a result.
  bool UsesValues(const Node& reader) const { return !aside_.Contains(reader) && !ReadsOnlyShapes(reader); }

  bool IsLabel(Output input) const { return labels_.contains(input); }
  bool has_labels() const { return !labels_.empty(); }
  // The length of the longest path that ends at it.
  int depth(Operation op) const { return depths_[op.id()]; }

 private:
  void FindSideWork(Output saver_path);
  void FindSources();
  void FindInputs();
  void FindLabels();
  // All that goes into the nodes that pass `test`, by way of nodes that use values.
  NodeSet Feeding(FunctionRef<bool(const Node&)> test) const;
  bool AppliesWeights(const Node& node) const;

  const Graph& graph_;
  const std::vector<Operation> operations_;
  const Consumers consumers_;
  NodeSet aside_, side_effects_, trains_, from_input_, from_weights_, needs_input_, needs_label_, measured_;
  std::vector<int> depths_;
  std::vector<Output> inputs_;
  std::unordered_set<Output, HandleHash> labels_;
};

// A saved graph lists here the placeholder that training added for its labels.
inline constexpr const char* kLabelsCollection = "sluice_labels";

}  // namespace sluice::internal
