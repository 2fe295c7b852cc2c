// Tells the nodes that read a stack, a TensorArray or a list what is known of the shapes that go into it.
#include "session/compiler/analysis/stores.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

PartialShape ElementShape(const Stores::Write& write) {
  const PartialShape& shape = write.value.shape();
  if (!write.by_rows) return shape;
  return shape.rank() > 0 ? shape.Slice(1) : PartialShape::Unknown();
}

// Returns whether any reader learned something.
bool TellReaders(const Stores& stores, PlanGraph& graph) {
  std::unordered_map<const Stores::Writes*, PartialShape> shapes;
  bool learned = false;
  for (const auto& node : graph.nodes()) {
    const std::optional<Stores::Read> read = stores.ReadBy(*node);
    if (!read) continue;
    const auto [found, is_new] = shapes.try_emplace(read->writes, ElementShape(read->writes->front()));
    PartialShape& shape = found->second;
    for (size_t i = 1; is_new && i < read->writes->size(); ++i) shape = shape.Relax(ElementShape((*read->writes)[i]));
    if (shape == node->attrs.GetOr("_stored_shape", PartialShape::Unknown())) continue;
    node->attrs.Set("_stored_shape", shape);
    learned = true;
  }
  return learned;
}

}  // namespace

void InferStoredShapes(PlanGraph& graph) {
  // A loop's input, its stacks, and its gradient's arrays each wait for the one before. One more round finds no change.
  constexpr int kMostRounds = 4;
  const auto takes_a_store = [](const OpDef& op) {
    return op.traits.Has(Trait::kUsesRunState) || (!op.inputs.empty() && op.inputs[0].type == DType::kVariant);
  };
  if (!graph.Has(takes_a_store)) return;
  const Stores stores(graph);
  for (int round = 0; round < kMostRounds && TellReaders(stores, graph); ++round) graph.Infer();
}

}  // namespace sluice::internal
