// Which of the sizes that a graph leaves open are sure to be equal.
//
// Each open size is a symbol. To learn what an op does with one, its own shape function is called with that symbol as 1
// and then as a large number, while all the others are unknown. An output size that is that number both times depends
// on no other symbol, doesn't broadcast, and is neither shifted nor cut short: it is that symbol. Any other gets a new
// one.
//
// Integer vectors that are made of shapes hold symbols too. Within a loop, a symbol stands for the size in the same
// iteration. A loop variable is taken to keep the sizes that it enters with, and if its next value shows otherwise, the
// analysis starts again.
#pragma once

#include <set>

#include "session/compiler/analysis/frames.h"
#include "session/compiler/analysis/stores.h"
#include "session/compiler/analysis/symbols.h"

namespace sluice::internal {

class SymbolicSizes {
 public:
  explicit SymbolicSizes(const PlanGraph& graph);

  // Null if the rank is unknown. For the tensors that the graph had when this was made, as are all these.
  const std::optional<Dims>& ShapeOf(Output tensor) const { return FactsOf(tensor).shape; }
  // The elements of an integer scalar or vector, if they are all numbers or symbols.
  std::optional<Dims> ValueOf(Output tensor) const;
  // The same, but some may be kUnknownInt.
  const std::optional<Dims>& PartialValueOf(Output tensor) const { return FactsOf(tensor).value; }

 private:
  struct Facts {
    std::optional<Dims> shape, value;
  };

  const Facts& FactsOf(Output tensor) const { return facts_[first_tensors_[tensor.op().id()] + tensor.index()]; }
  void Follow(const PlanGraph& graph, bool trusts_loops);
  bool FindChangingSizes(const PlanGraph& graph);

  // In these, a size that isn't known is kUnknownInt.
  Facts Lasting(Facts facts) const;
  std::optional<Facts> HandedOn(const Node& node, bool trusts_loops) const;
  Facts Stored(const Node& reader, const Stores::Read& read);
  std::optional<Dims> Reshaped(const Node& node);
  std::vector<Facts> Probed(const Node& node) const;
  std::vector<TensorInfo> Probe(const Node& node, int64_t symbol, int64_t stand_in) const;

  void InferValues(const Node& node, std::span<Facts> outputs);
  void FindOffsets(const Node& node, std::span<Facts> outputs) const;
  void MoveValues(const Node& node, std::span<Facts> outputs) const;

  const Frames frames_;
  const Stores stores_;
  std::set<std::pair<int, int>> changing_;  // A loop variable's id, and an axis.
  std::vector<int> first_tensors_;          // By node.
  std::vector<Facts> facts_;
  std::unordered_map<const Stores::Writes*, Facts> stored_;
  Symbols symbols_;
};

}  // namespace sluice::internal
