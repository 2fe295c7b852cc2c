#include "session/compiler/analysis/loop_stages.h"

#include <algorithm>
#include <map>

namespace sluice::internal {
namespace {

using Edges = std::vector<std::vector<int>>;

// In elements. Values that pass between stages are held for a whole block of iterations.
constexpr int64_t kLeastWeights = 4096, kLargestHandOver = 1 << 18;

bool UsesRunState(const Node& node) { return node.op.starts_with("TensorArray") || node.op.starts_with("Stack"); }

// Whether only edges, and handles that it shares, order `node` against the other nodes of its loop.
bool MayRunAhead(const Node& node) {
  static constexpr std::string_view kOps[] = {"ReadVariableOp", "ResourceGather",       "VariableShape",
                                              "RandomUniform",  "RandomStandardNormal", "_AddProduct"};
  if (!IsOnCpu(node)) return false;
  // Older handles are names, which may stand for anything.
  if (UsesRunState(node)) return !node.inputs.empty() && node.inputs[0].dtype() == DType::kResource;
  return !node.def->stateful || std::ranges::count(kOps, node.op) > 0;
}

// The node that made the array or stack which `node` names, or null if that isn't plain to see.
const Node* OriginOf(const Node& node, const std::vector<const Node*>& origins) {
  if (node.op == "TensorArrayV3" || node.op == "StackV2") return &node;
  const bool same = PassesOn(node) || node.op.starts_with("TensorArrayGrad");
  return same ? origins[node.inputs[0].op().id()] : nullptr;
}

bool CanBeBatched(const Node& node, const Steadiness& steadiness) {
  if ((node.op != "MatMul" && node.op != "_MatMulWithEpilogue") || !Steadiness::TakesWeights(node)) return false;
  const auto is_invariant = [&](Output input) {
    return steadiness.IsInvariant(NodeOf(input)) && !InfoOf(input).is_ref;
  };
  const auto end = node.inputs.end() - node.attrs.GetOr<int64_t>("addends", 0);
  return !node.attrs.Get<bool>("transpose_a") && IsWorthBatching(node.inputs[1].shape()) &&
         !steadiness.IsInvariant(node) && std::all_of(node.inputs.begin() + 1, end, is_invariant);
}

// As far as is known.
bool IsLarge(const PartialShape& shape) {
  double size = 1;
  for (const int64_t dim : shape.dims()) size *= static_cast<double>(std::max<int64_t>(dim, 1));
  return size > kLargestHandOver;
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
  std::vector<const Node*> origins(graph.size());
  std::map<std::pair<int, const Node*>, const Node*> first_users;  // By frame and origin.
  for (const auto& node : graph.nodes()) {
    origins[node->id] = OriginOf(*node, origins);
    const int frame = frames.RunsIn(*node);
    if (!can_be_staged_[frame]) continue;
    const Node* origin = UsesRunState(*node) && !node->inputs.empty() ? origins[node->inputs[0].op().id()] : nullptr;
    if (!MayRunAhead(*node) || (UsesRunState(*node) && !origin)) can_be_staged_[frame] = false;
    if (origin) tie(*node, *first_users.emplace(std::pair(frame, origin), node.get()).first->second);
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

bool IsWorthBatching(const PartialShape& weights) {
  return weights.rank() == 2 && weights.size().value() >= kLeastWeights;
}

LoopStages::LoopStages(const PlanGraph& graph, const Frames& frames, const Steadiness& steadiness) : LoopStages(graph) {
  if (frames.size() == 1) return;
  const LoopCycles cycles(graph, frames);
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes()) {
    if (cycles.CanBeStaged(frames.RunsIn(*node))) nodes.push_back(node.get());
  }
  std::ranges::sort(nodes, {}, [&](const Node* node) { return cycles.GroupOf(*node); });
  std::vector<int> group_stages(graph.size());
  for (const Node* node : nodes) {
    batched_[node->id] = !cycles.IsOnACycle(*node) && CanBeBatched(*node, steadiness);
    int& stage = group_stages[cycles.GroupOf(*node)];
    ForEachInput(*node, [&](const Node& input) {
      stage = std::max(stage, group_stages[cycles.GroupOf(input)] + IsBatched(input));
    });
  }
  for (const Node* node : nodes) stages_[node->id] = group_stages[cycles.GroupOf(*node)];

  std::vector<bool> too_costly(frames.size());
  for (const Node* node : nodes) {
    for (const Output input : node->inputs) {
      const Node& source = NodeOf(input);
      const bool once = source.flow == Flow::kEnter || steadiness.IsInvariant(source);
      if (Of(source) < Of(*node) && !once && IsLarge(input.shape())) too_costly[frames.RunsIn(*node)] = true;
    }
  }
  for (const Node* node : nodes) {
    if (too_costly[frames.RunsIn(*node)]) stages_[node->id] = 0, batched_[node->id] = false;
  }
}

}  // namespace sluice::internal
