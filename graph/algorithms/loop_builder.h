#pragma once

#include "graph/ir/build_in.h"

namespace sluice::internal {

// Wires the variables of a while loop, which may be new or already in the graph.
class LoopBuilder {
 public:
  // The nodes of one variable. `value` is its value in the body, and `result` its last value, outside.
  struct Variable {
    Output merge, value, result;
  };

  // A new loop in `parent`. Names begin with `prefix`, which is unique.
  LoopBuilder(GraphImpl& graph, Region* parent, std::string prefix);
  // The loop whose condition is `loop_cond`.
  LoopBuilder(GraphImpl& graph, Output loop_cond, std::string prefix);

  Region* frame() const { return frame_; }
  Region* body() const { return graph_.regions.Branch(frame_, condition_, true); }

  // The steps for each variable, in order. A new loop needs its condition before the first Split.
  Variable Enter(Output initial, const PartialShape& invariant, std::vector<Operation> after = {});
  void SetCondition(Output keep_going);
  void Split(Variable& variable);
  void Close(const Variable& variable, Output next);

 private:
  Output IdentityIn(Region* region, Output tensor, std::vector<Operation> after = {});

  GraphImpl& graph_;
  std::string prefix_;
  Region* frame_;
  Output condition_;
};

}  // namespace sluice::internal
