#include "model/analysis/training_signs.h"

#include <algorithm>

#include "graph/algorithms/walk.h"
#include "graph/ir/graph_impl.h"
#include "io/text.h"
#include "model/analysis/roles.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// Its last part, without the words that only say that it is a flag: "model/is_training_ph_1" gives "training".
std::string GistOf(const std::string& name) {
  std::string words = Lower(name.substr(name.rfind('/') + 1)), gist;
  std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, '_');
  constexpr std::string_view kFillers[] = {"b",     "bn",   "bool",  "flag",  "if", "in", "input",       "is",
                                           "keras", "mode", "model", "phase", "ph", "pl", "placeholder", "tensor"};
  for (const std::string& word : SplitAt(words, '_')) {
    if (std::ranges::count(kFillers, word) == 0) gist += word;
  }
  return gist.starts_with("is") ? gist.substr(2) : gist;  // As in "isTraining".
}

// Whether it only adds, scales or hands on its inputs.
bool Blends(const Node& node) {
  if (!node.def) return false;
  if (node.def->view || node.flow == Flow::kSwitch || node.flow == Flow::kMerge) return true;
  return node.Computes("Add") || node.Computes("Sub") || node.Computes("Mul") || node.Computes("Cast");
}

// `roots`, and all that they are blends of.
std::vector<const Node*> Ingredients(const Graph& graph, std::vector<const Node*> roots) {
  const auto step = [](const Node& node, Follow follow) {
    if (!Blends(node)) return;
    for (const Output input : node.inputs) {
      if (input.dtype() != DType::kBool) follow(NodeOf(input));
    }
  };
  return Walk(NodesOf(graph), std::move(roots), step).InOrder();
}

}  // namespace

std::optional<bool> TrainingValueByName(const std::string& name) {
  const std::string gist = GistOf(name);
  const bool is_learning_phase = gist == "learning" && Lower(name).find("phase") != std::string::npos;
  if (gist == "train" || gist == "training" || is_learning_phase) return true;
  if (gist == "test" || gist == "testing" || gist == "eval" || gist == "inference") return false;
  return std::nullopt;
}

bool IsBatchNorm(const Node& node, bool training) {
  return node.def && !node.Is(Trait::kGradient) && node.def->FindAttr("is_training") &&
         node.attrs.Get<bool>("is_training") == training;
}

bool UpdatesMovingAverage(const Node& node) {
  if (!WritesAVariable(node) || node.inputs.size() != 2 || !IsFloating(node.inputs[1].dtype())) return false;
  bool has_statistic = false;
  std::vector<const Node*> products;
  for (const Node* part : Ingredients(*node.graph, {&NodeOf(node.inputs[1])})) {
    has_statistic = has_statistic || IsMeasuring(*part) || IsBatchNorm(*part, /*training=*/true);
    if (part->Computes("Mul")) products.push_back(part);
  }
  return has_statistic && std::ranges::count(Ingredients(*node.graph, products), VariableBehind(node.inputs[0])) > 0;
}

}  // namespace sluice::internal
