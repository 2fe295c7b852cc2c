// What the passes that merge nodes share.
#pragma once

#include <vector>

#include "ops/linalg/activation_attr.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Tells when a node's work may be left to a node that reads it, as the graph stood when this was made. A pass may go on
// asking while it rewrites, so long as the nodes that it asks about keep their number of uses.
class Fusibility {
 public:
  // For a pass that makes an op which only suits a CPU's caches, the nodes of a GPU can't be fused.
  enum class Devices : uint8_t { kAll, kCpus };

  explicit Fusibility(const PlanGraph& graph, Devices devices = Devices::kAll);

  const Consumers& consumers() const { return consumers_; }

  // Whether `producer` would compute the same, on the same device, at the time that `consumer` runs.
  bool CanDelay(const Node& producer, const Node& consumer) const;
  // The same, and `tensor`, an input of `consumer`, is the only use of the node that makes it.
  bool CanAbsorb(Output tensor, const Node& consumer) const;

  // Whether new nodes may read the inputs of `node` before its turn.
  bool CanReadEarly(const Node& node) const { return CanDelay(node, node); }

  // Whether `tensor` may be a view of a reference variable, and so change under its readers.
  bool ViewsAVariable(Output tensor) const { return views_a_variable_.Contains(tensor.op()); }

 private:
  Consumers consumers_;
  Devices devices_;
  NodeSet follows_a_write_, views_a_variable_;
};

// Whether `node` is a Transpose whose order is a bare constant, and is sure to fit its input.
bool IsPermutation(const Node& node);

// Whether the fused kernels of `node`'s device take this type: float32, and on a CPU float64 too.
inline bool IsFusedType(DType dtype, const Node& node) {
  return dtype == DType::kFloat || (dtype == DType::kDouble && IsOnCpu(node));
}

// The value of a bare constant that is a float32 scalar.
std::optional<float> NumberIn(Output tensor);

// What `node` does, if it is an activation that an epilogue can do.
std::optional<Activation> ActivationDoneBy(const Node& node);
// That of a product or a convolution, with an epilogue or without.
Activation ActivationOf(const Node& node);

// Makes `node` wait for what `absorbed` did, be dead when that would have been, and stand for it in a profile.
void TakeOver(Node& node, const Node& absorbed);

// For reusing a node's attributes, less those that binding is to infer afresh.
Attrs Without(Attrs attrs, std::initializer_list<std::string_view> names);

}  // namespace sluice::internal
