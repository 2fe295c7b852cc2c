// Follows shapes through stacks and TensorArrays, without which little is known about the inside of a gradient's loop.
#include <map>

#include "session/compiler/analysis/origins.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A stack or an array, by the node that makes it, and whether it is rather one of that array's gradients.
using Store = std::pair<const Node*, bool>;

bool Reads(const Node& node) {
  return node.op == "StackPopV2" || node.op == "TensorArrayReadV3" || node.op == "TensorArrayGatherV3";
}

// The shape of the elements that `node` stores, if it stores any.
std::optional<PartialShape> Written(const Node& node) {
  if (node.op == "StackPushV2") return node.inputs[1].shape();
  if (node.op == "TensorArrayWriteV3") return node.inputs[2].shape();
  if (node.op == "TensorArrayScatterV3" && node.inputs[2].shape().rank() > 0) return node.inputs[2].shape().Slice(1);
  if (Reads(node) || ForwardsInput(node) || node.op == "TensorArraySizeV3" || node.op == "TensorArrayGradV3") return {};
  return PartialShape::Unknown();  // Its handle may come back by a way that isn't followed.
}

// Returns whether any reader learned something.
bool TellReaders(PlanGraph& graph) {
  std::vector<Store> stores(graph.size());
  const auto store_of = [&](Output handle) {
    return handle.dtype() == DType::kResource ? stores[handle.op().id()] : Store();
  };
  std::map<Store, PartialShape> shapes;
  const auto widen = [&](Store store, const PartialShape& shape) {
    PartialShape& known = shapes.try_emplace(store, shape).first->second;
    known = known.Relax(shape);
  };
  for (const auto& node : graph.nodes()) {
    if (node->op == "StackV2" || node->op == "TensorArrayV3") stores[node->id] = {node.get(), false};
    if (ForwardsInput(*node)) stores[node->id] = store_of(node->inputs[0]);
    if (node->op == "TensorArrayGradV3") stores[node->id] = {store_of(node->inputs[0]).first, true};
  }
  for (const auto& node : graph.nodes()) {
    for (const Output input : node->inputs) {
      const Store store = store_of(input);
      const std::optional<PartialShape> shape = store.first ? Written(*node) : std::nullopt;
      if (!shape) continue;
      widen(store, *shape);
      widen({store.first, true}, *shape);  // A gradient that was never written reads as zeros of the forward shape.
    }
  }
  bool learned = false;
  for (const auto& node : graph.nodes()) {
    const auto found = Reads(*node) ? shapes.find(store_of(node->inputs[0])) : shapes.end();
    if (found == shapes.end() || found->second == node->attrs.GetOr("_stored_shape", PartialShape::Unknown())) continue;
    node->attrs.Set("_stored_shape", found->second);
    learned = true;
  }
  return learned;
}

}  // namespace

void InferStoredShapes(PlanGraph& graph) {
  // A loop's input, its stacks, and its gradient's arrays each wait for the one before. One more round finds no change.
  constexpr int kMostRounds = 4;
  for (int round = 0; round < kMostRounds && TellReaders(graph); ++round) graph.Infer();
}

}  // namespace sluice::internal
