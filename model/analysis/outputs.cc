// Which tensors a graph is for. The candidates are the results that nothing reads, and those that go straight into a
// loss. They are then ranked by their names and by what they follow from.
#include <algorithm>
#include <unordered_map>

#include "model/analysis/lists.h"
#include "model/analysis/roles.h"
#include "model/analysis/wording.h"
#include "sluice/analysis.h"

namespace sluice {
namespace internal {
namespace {

using Use = Consumers::Use;

// Libraries leave unread nodes in their own scopes. A graph's author names what it is for, at the top.
bool IsPublic(Operation op) { return HasChosenName(op) && op.name().find('/') == std::string::npos; }

bool IsUnread(const Roles& roles, Operation op) { return roles.consumers().Of(NodeOf(op)).empty(); }

bool IsLeaf(const Roles& roles, Operation op) {
  return std::ranges::none_of(roles.consumers().Of(NodeOf(op)),
                              [&](const Use& use) { return roles.UsesValues(*use.node); });
}

// Whether a reader of `op` needs labels, or leads to a node that does within a branch, where some losses are built.
bool MeetsLabels(const Roles& roles, Operation op) {
  constexpr int kMostVisited = 16;  // A loss in a branch is near. Farther on lies the rest of a loop.
  const auto reaches_label = [&](const Use& first) {
    if (!roles.UsesValues(*first.node)) return false;
    const Operation reader(first.node);
    if (roles.NeedsLabel(reader)) return true;
    if (reader.num_outputs() == 0 || IsFetchable(reader.output())) return false;
    bool found = false;
    int visited = 0;
    Walk(NodesOf(roles.graph()), {first.node}, [&](const Node& node, Follow follow) {
      if (found || ++visited > kMostVisited || !roles.UsesValues(node)) return;
      found = roles.NeedsLabel(Operation(&node));
      if (node.outputs.empty() || IsFetchable(node.output())) return;
      for (const Use& use : roles.consumers().Of(node)) follow(*use.node);
    });
    return found;
  };
  return roles.has_labels() && std::ranges::any_of(roles.consumers().Of(NodeOf(op)), reaches_label);
}

// Losses reshape, clip and take logarithms before they compare.
bool PreparesForLoss(const Roles& roles, Operation op) {
  const Node& node = NodeOf(op);
  if (NameMentions(op, {"loss", "entropy"}) || node.Computes("Log") || node.Computes("ClipByValue")) return true;
  return node.Computes("Reshape") && !HasChosenName(op) &&
         std::ranges::any_of(roles.consumers().Of(node), [](const Use& use) { return IsMeasuring(*use.node); });
}

Output BeforeLossPreparation(const Roles& roles, Output tensor) {
  while (tensor.op().num_inputs() > 0 && roles.IsResult(tensor.op().input(0)) && PreparesForLoss(roles, tensor)) {
    const std::vector<Output> inputs = tensor.op().inputs();
    const auto source = std::ranges::find_if(inputs, [&](Output input) { return roles.IsFromInput(input); });
    if (source == inputs.end() || !roles.IsResult(*source)) break;
    tensor = *source;
  }
  return tensor;
}

int ScoreOfName(Operation op) {
  if (IsPublic(op)) return 3;
  return HasChosenName(op) ? 1 : 0;
}

int ScoreAsMeasure(const Roles& /*roles*/, Output tensor) {
  int score = ScoreOfName(tensor);
  if (NameMentions(tensor, {"loss", "cost"})) score += 4;
  if (tensor.shape().rank() == 0) score += 2;
  return score;
}

int ScoreAsPrediction(const Roles& roles, Output tensor) {
  int score = ScoreOfName(tensor);
  if (NameMentions(tensor, {"output", "logit", "prob", "pred", "score", "detection", "result"})) score += 3;
  if (roles.IsMeasured(tensor)) score += 3;  // It is what training shaped.
  if (NodeOf(tensor).Computes("Softmax") || NodeOf(tensor).Computes("Sigmoid")) score += 2;
  if (IsFloating(tensor.dtype())) score += 1;
  if (roles.NeedsLabel(tensor)) score -= 4;
  if (!roles.IsFromWeights(tensor)) score -= 4;
  if (tensor.shape().rank() == 0) score -= 2;
  return score;
}

// The highest score first, and of equals the deepest.
void Rank(const Roles& roles, std::vector<Output>& tensors, int (*score)(const Roles&, Output)) {
  std::unordered_map<Output, std::pair<int, int>, HandleHash> scores;
  for (const Output tensor : tensors) scores[tensor] = {score(roles, tensor), roles.depth(tensor)};
  std::ranges::stable_sort(tensors, [&](Output a, Output b) { return scores[a] > scores[b]; });
}

struct Candidates {
  std::vector<Output> leaves, predictions, measures;
  std::vector<Output> loop_results;  // A loop has one for each of its variables, read or not.
  std::vector<Output> constants;
};

void Consider(const Roles& roles, Operation op, Candidates& found) {
  const bool is_leaf = IsLeaf(roles, op), unread = IsUnread(roles, op);
  if (unread && !roles.IsFromInput(op)) found.constants.push_back(op.output());
  if (!roles.IsFromInput(op) && !(roles.NeedsInput(op) && unread && IsPublic(op))) return;
  if (NodeOf(op).flow == Flow::kExit) {
    if (is_leaf) found.loop_results.push_back(op.output());
    return;
  }
  // Unread inputs of Assert and the like are only control dependencies of something else.
  if (is_leaf && !unread && op.output().dtype() == DType::kBool) return;
  if (is_leaf) found.leaves.push_back(op.output());
  if (is_leaf && roles.NeedsLabel(op) && roles.IsFromWeights(op)) found.measures.push_back(op.output());
  if (roles.NeedsLabel(op) || (roles.has_labels() && !roles.IsFromWeights(op))) return;
  if (is_leaf) {
    found.predictions.push_back(op.output());
  } else if (MeetsLabels(roles, op)) {
    found.predictions.push_back(BeforeLossPreparation(roles, op.output()));
  }
}

// For a graph with no ordinary leaves.
std::vector<Output> LeavesOfLastResort(const Roles& roles, const Candidates& found) {
  if (!found.loop_results.empty()) return found.loop_results;
  if (!found.constants.empty()) return found.constants;
  std::vector<Output> leaves;  // Everything goes into a gradient or an update, or the graph is just its variables.
  for (const Operation op : roles.operations()) {
    if (roles.IsResult(op) && IsLeaf(roles, op) && roles.IsFromWeights(op)) leaves.push_back(op.output());
  }
  return leaves;
}

}  // namespace
}  // namespace internal

void Anatomy::FindOutputs() {
  const internal::Roles& roles = *roles_;
  internal::Candidates found;
  for (const Operation op : roles.operations()) {
    if (roles.IsResult(op)) Consider(roles, op, found);
  }
  leaves_ = found.leaves;
  if (found.measures.empty() && std::ranges::any_of(leaves_, internal::IsPublic)) {
    std::erase_if(leaves_, [](Output leaf) {
      return !internal::HasChosenName(leaf) && leaf.name().find('/') != std::string::npos;
    });
  }
  if (leaves_.empty()) leaves_ = LeavesOfLastResort(roles, found);
  predictions_ = found.measures.empty() ? leaves_ : found.predictions;

  const std::vector<Operation> train_ops = TrainOps();
  for (size_t i = 0; i < std::min(train_ops.size(), kMostTrainOps); ++i) {
    if (const Output loss = LossOf(train_ops[i])) found.measures.push_back(loss);
  }
  measures_ = internal::Distinct(found.measures);
  predictions_ = internal::Distinct(predictions_, measures_);
  internal::Rank(roles, leaves_, internal::ScoreAsPrediction);
  internal::Rank(roles, predictions_, internal::ScoreAsPrediction);
  internal::Rank(roles, measures_, internal::ScoreAsMeasure);
}

}  // namespace sluice
