// The wiring of a while loop. Each variable goes round one cycle of nodes:
//
//   initial -> Enter -> Merge -> Switch -> Exit -> result
//                         ^         `----> Identity -> value, in the body
//                         `--- NextIteration <- next
#pragma once

#include "graph/ir/build_in.h"

namespace sluice::internal {

// A subclass says where the nodes go.
class LoopBuilder {
 public:
  // `merge` is its value in the condition, `value` that in the body, and `result` its last value, outside.
  struct Variable {
    Output merge, value, result;
  };

  // The steps for each variable, in order. A new loop needs its condition before the first Split.
  Variable Enter(Output initial);
  void SetCondition(Output keep_going);
  void Split(Variable& variable);
  void Close(const Variable& variable, Output next, std::vector<Operation> after = {});

 protected:
  // A null `condition` makes a new loop.
  explicit LoopBuilder(Output condition = {}) : condition_(condition) {}
  ~LoopBuilder() = default;

  Output condition() const { return condition_; }

 private:
  virtual Output AddEnter(Output tensor, bool is_constant) = 0;
  // With a stand-in for its back edge.
  virtual Output AddMerge(Output entered) = 0;
  virtual Operation Add(std::string_view op, std::vector<Output> inputs, std::vector<Operation> after) = 0;
  virtual void SetBackEdge(Output merge, Output next) = 0;

  Output condition_;
};

// A loop of a Graph, which may be new or already there.
class GraphLoop final : public LoopBuilder {
 public:
  // A new loop in `parent`. Names begin with `prefix`, which is unique.
  GraphLoop(GraphImpl& graph, Region* parent, std::string prefix);
  // The loop whose condition is `loop_cond`.
  GraphLoop(GraphImpl& graph, Output loop_cond, std::string prefix);

  Region* frame() const { return frame_; }
  Region* body() const { return graph_.regions.Branch(frame_, condition(), true); }

  // The variable keeps the shape `invariant`, and starts once `after` have run.
  Variable Enter(Output initial, const PartialShape& invariant, std::vector<Operation> after = {});

 private:
  Output AddEnter(Output tensor, bool is_constant) override;
  Output AddMerge(Output entered) override;
  Operation Add(std::string_view op, std::vector<Output> inputs, std::vector<Operation> after) override;
  void SetBackEdge(Output merge, Output next) override { graph_.SetBackEdge(merge, next); }

  Operation AddIn(Region* region, std::string_view op, Output input, std::vector<Operation> after = {});

  GraphImpl& graph_;
  std::string prefix_;
  Region* frame_;
};

}  // namespace sluice::internal
