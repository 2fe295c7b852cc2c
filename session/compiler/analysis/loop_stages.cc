#include "session/compiler/analysis/loop_stages.h"

#include <algorithm>
#include <map>

#include "session/compiler/analysis/buffers.h"

namespace sluice::internal {
namespace {

using Edges = std::vector<std::vector<int>>;

// In elements. Smaller weights stay in the first-level cache anyway.
constexpr int64_t kLeastWeights = 4096;
// A larger value would leave the cache before the next stage reads it.
constexpr double kLargestHandOverBytes = 1 << 20;

// Whether only edges, and handles that it shares, order `node` against the other nodes of its loop.
bool MayRunAhead(const Node& node, const Origins& origins) {
  if (node.Is(Trait::kUsesRunState)) return !node.inputs.empty() && origins.Of(node.inputs[0]);
  if (node.def->effects.empty()) return true;
  const bool reads_a_resource = !node.inputs.empty() && node.inputs[0].dtype() == DType::kResource;
  return node.def->effects == EffectSet{Effect::kReadsState} && (reads_a_resource || node.Is(Trait::kRandom));
}

bool CanBeBatched(const Node& node, const Invariance& invariance) {
  if (!IsMatMul(node) || !IsWeightInput(node, 1)) return false;
  const auto is_invariant = [&](Output input) { return invariance.IsLoopInvariant(input); };
  const auto end = node.inputs.end() - node.attrs.GetOr<int64_t>("addends", 0);
  return !node.attrs.Get<bool>("transpose_a") && IsWorthBatching(node.inputs[1].shape()) &&
         !invariance.IsLoopInvariant(node) && std::all_of(node.inputs.begin() + 1, end, is_invariant);
}

}  // namespace

LoopCycles::LoopCycles(const PlanGraph& graph, const Frames& frames)
    : can_be_staged_(frames.size(), true), sizes_(graph.size()) {
  for (int frame = 0; frame < frames.size(); ++frame) can_be_staged_[std::max(0, frames.parent(frame))] = false;
  Edges inputs(graph.size());
  const auto tie = [&](const Node& a, const Node& b) {
    inputs[a.id].push_back(b.id);
    inputs[b.id].push_back(a.id);
  };
  const Origins origins(graph);
  std::map<std::pair<int, const Node*>, const Node*> first_users;  // By frame and origin.
  for (const auto& node : graph.nodes()) {
    const int frame = frames.RunsIn(*node);
    if (!can_be_staged_[frame]) continue;
    if (!MayRunAhead(*node, origins)) {
      can_be_staged_[frame] = false;
      continue;
    }
    if (node->Is(Trait::kUsesRunState)) {
      tie(*node, *first_users.emplace(std::pair(frame, origins.Of(node->inputs[0])), node.get()).first->second);
    }
    ForEachInput(*node, [&](const Node& input) {
      if (frames.RunsIn(input) == frame) inputs[node->id].push_back(input.id);
    });
    for (const Output input : node->inputs) {
      // A list changes in place only while it has one holder.
      if (frames.RunsIn(NodeOf(input)) == frame && (IsBackEdge(input) || input.dtype() == DType::kVariant)) {
        tie(*node, NodeOf(input));
      }
    }
  }
  groups_ = StrongComponents(inputs);
  for (const int group : groups_) ++sizes_[group];
}

bool IsMatMul(const Node& node) { return node.op == "MatMul" || node.op == "_MatMulWithEpilogue"; }

bool IsWorthBatching(const PartialShape& weights) {
  return weights.rank() == 2 && weights.size().value() >= kLeastWeights;
}

LoopStages::LoopStages(const PlanGraph& graph, const Frames& frames, const Invariance& invariance)
    : LoopStages(graph, frames) {
  if (frames.size() == 1) return;
  const LoopCycles cycles(graph, frames);
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes()) {
    if (cycles.CanBeStaged(frames.RunsIn(*node))) nodes.push_back(node.get());
  }
  std::ranges::sort(nodes, {}, [&](const Node* node) { return cycles.GroupOf(*node); });
  std::vector<int> group_stages(graph.size());
  for (const Node* node : nodes) {
    batched_[node->id] = !cycles.IsOnACycle(*node) && CanBeBatched(*node, invariance);
    int& stage = group_stages[cycles.GroupOf(*node)];
    ForEachInput(*node, [&](const Node& input) {
      stage = std::max(stage, group_stages[cycles.GroupOf(input)] + IsBatched(input));
    });
  }
  for (const Node* node : nodes) stages_[node->id] = group_stages[cycles.GroupOf(*node)];
  WeighHandOvers(nodes, frames, invariance);
}

// Adds up what passes between stages, and undoes the stages of a loop where any of that is large.
void LoopStages::WeighHandOvers(const std::vector<const Node*>& nodes, const Frames& frames,
                                const Invariance& invariance) {
  std::vector<bool> too_costly(frames.size());
  for (const Node* node : nodes) {
    const int frame = frames.RunsIn(*node);
    for (const Output input : node->inputs) {
      const Node& source = NodeOf(input);
      if (source.flow == Flow::kEnter || invariance.IsLoopInvariant(source)) continue;
      const bool crosses = Of(source) < Of(*node);
      if (crosses && NominalBytes(input.dtype(), input.shape(), 1) > kLargestHandOverBytes) too_costly[frame] = true;
      if ((!crosses && !IsBatched(*node)) || !IsPlain(input.dtype())) continue;
      hand_over_bytes_[frame] += NominalBytes(input.dtype(), input.shape(), std::numeric_limits<double>::infinity());
    }
  }
  for (const Node* node : nodes) {
    if (!too_costly[frames.RunsIn(*node)]) continue;
    stages_[node->id] = 0;
    batched_[node->id] = false;
  }
}

}  // namespace sluice::internal
