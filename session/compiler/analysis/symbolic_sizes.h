// Which of the sizes that a graph leaves open are sure to be equal.
//
// Each open size is a symbol. To learn what an op does with symbols, its own shape function is called twice, with a
// small stand-in for each and then a large one. An output size that equals one symbol's stand-in both times is that
// symbol, and any other gets a new one. Integer vectors that are made of shapes hold symbols too. Within a loop, a
// symbol stands for the size in the same iteration.
#pragma once

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Sizes here are Dims in which a symbol is a very negative number.
class SymbolicSizes {
 public:
  explicit SymbolicSizes(const PlanGraph& graph);

  // Null if the rank is unknown. For the tensors that the graph had when this was made, as are all these.
  const std::optional<Dims>& ShapeOf(Output tensor) const { return FactsOf(tensor).shape; }
  // The elements of an integer scalar or vector, if they are all numbers or symbols.
  std::optional<Dims> ValueOf(Output tensor) const;

 private:
  struct Facts {
    std::optional<Dims> shape;
    std::optional<Dims> value;  // It may have elements that are kUnknownInt.
  };

  const Facts& FactsOf(Output tensor) const { return facts_[first_tensors_[tensor.op().id()] + tensor.index()]; }
  enum class StandIns : uint8_t { kEverywhere, kInValues };
  std::vector<TensorInfo> Probe(const Node& node, const Dims& symbols, int64_t first_stand_in, StandIns where) const;
  std::optional<int64_t> OldestSymbol(std::span<const Output> tensors, int rank, int axis) const;
  void InferShapes(const Node& node, std::span<Facts> outputs);
  void InferValues(const Node& node, std::span<Facts> outputs) const;

  std::vector<int> first_tensors_;  // By node.
  std::vector<Facts> facts_;
  int64_t next_symbol_;
};

}  // namespace sluice::internal
