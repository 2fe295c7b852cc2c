// A flag is tried both ways. The way that updates more moving averages is training. Failing that, it is the way that
// has more random draws and batch statistics, and reads fewer stored ones. A name such as "is_training" settles it at
// once.
#include "train/trainer/modes.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "graph/ir/graph_impl.h"
#include "model/analysis/roles.h"
#include "model/analysis/training_signs.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

bool TruthOf(const Tensor& value) { return value.Cast(DType::kDouble).values<double>()[0] != 0; }

// The value of a constant that is one integer.
std::optional<int64_t> IntegerOf(Output tensor) {
  const Tensor* value = tensor.constant();
  return value && value->size() == 1 && IsInteger(value->dtype()) ? std::optional(value->ToInts()[0]) : std::nullopt;
}

// The truth values that follow from some feeds.
class KnownTruths {
 public:
  KnownTruths(const Graph& graph, const std::vector<Feed>& feeds) {
    for (const auto& [input, value] : feeds) {
      if (value.size() == 1 && IsPlain(value.dtype()) && !IsComplex(value.dtype())) known_[input] = TruthOf(value);
    }
    for (const auto& node : NodesOf(graph)) {
      for (int i = 0; node->def && i < std::ssize(node->outputs); ++i) {
        if (const std::optional<bool> truth = Derived(*node, i)) known_.emplace(node->output(i), *truth);
      }
    }
  }

  std::optional<bool> Of(Output tensor) const {
    const auto found = known_.find(tensor);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  bool IsDead(const Node& node) const {
    for (const Region* region = node.region; region; region = region->parent) {
      if (region->kind == Region::Kind::kBranch && Of(region->predicate) == !region->side) return true;
    }
    return false;
  }

  bool IsDead(Output tensor) const {
    const Node& node = NodeOf(tensor);
    return IsDead(node) || (node.flow == Flow::kSwitch && Of(node.inputs[1]) == (tensor.index() == 0));
  }

 private:
  std::optional<bool> Derived(const Node& node, int output) const {
    if (node.Computes("Const")) {
      const Tensor* value = node.output().constant();
      if (!value || value->dtype() != DType::kBool || value->size() != 1) return std::nullopt;
      return TruthOf(*value);
    }
    if (node.inputs.empty() || node.flow == Flow::kMerge || node.flow == Flow::kLoopCond) return std::nullopt;
    if (node.Computes("IdentityN")) return Of(node.inputs[output]);
    const std::optional<bool> a = Of(node.inputs[0]);
    if (node.def->view || node.Computes("Cast")) return a;
    if (node.Computes("LogicalNot") && a) return !*a;
    if (node.inputs.size() != 2) return std::nullopt;
    // A flag that is a number, 0 or 1, is tested in one of these ways.
    if (const std::optional<int64_t> bound = IntegerOf(node.inputs[1]); a && bound == 0) {
      if (node.Computes("Greater") || node.Computes("NotEqual")) return a;
      if (node.Computes("Equal")) return !*a;
    } else if (a && bound == 1 && node.Computes("Equal")) {
      return a;
    }
    if (node.inputs[0].dtype() != DType::kBool) return std::nullopt;
    const std::optional<bool> b = Of(node.inputs[1]);
    if (node.Computes("LogicalAnd") && (a == false || b == false)) return false;
    if (node.Computes("LogicalOr") && (a == true || b == true)) return true;
    if (!a || !b) return std::nullopt;
    if (node.Computes("LogicalAnd") || node.Computes("LogicalOr")) return a;
    if (node.Computes("Equal")) return *a == *b;
    if (node.Computes("NotEqual")) return *a != *b;
    return std::nullopt;
  }

  std::unordered_map<Output, bool, HandleHash> known_;
};

// The variables that the graph updates from its inputs with no optimizer.
NodeSet StoredStatistics(const Roles& roles) {
  NodeSet statistics(NodesOf(roles.graph()));
  for (const Node* node : NodesWhere(NodesOf(roles.graph()), &WritesAVariable)) {
    if (node->inputs.size() != 2 || !roles.IsFromInput(node->inputs[1]) || !IsFloating(node->inputs[1].dtype()))
      continue;
    // A saver's or a setter's value comes straight from a file or a placeholder.
    const Operation value = node->inputs[1].op();
    if (!IsPlaceholder(value) && !roles.IsAside(value)) statistics.Insert(*VariableBehind(node->inputs[0]));
  }
  return statistics;
}

std::optional<bool> TrainingValueByEffect(const Model& model, Output input, const std::vector<Operation>& results) {
  const NodeSet statistics = StoredStatistics(model.anatomy().roles());
  const auto signs_of_training = [&](bool value) {
    int averages = 0, signs = 0;
    for (const Node* node : LiveNodes(*model.graph(), results, {{input, Tensor::Scalar(value)}}).InOrder()) {
      if (UpdatesMovingAverage(*node)) ++averages;
      if (DrawsRandomNumbers(*node) || IsBatchNorm(*node, /*training=*/true)) ++signs;
      if (statistics.Contains(*node)) --signs;
    }
    return std::pair(averages, signs);
  };
  const auto if_true = signs_of_training(true), if_false = signs_of_training(false);
  return if_true == if_false ? std::nullopt : std::optional(if_true > if_false);
}

// A number with another default, such as how many samples to draw, is no flag whatever it turns on.
bool MayBeZeroOrOne(Output input) {
  const int64_t usual = input.op().num_inputs() > 0 ? IntegerOf(input.op().input(0)).value_or(0) : 0;
  return !IsFloating(input.dtype()) && (usual == 0 || usual == 1);
}

bool HoldsOneValue(Output input) { return !input.shape().has_rank() || input.shape().size().Is(1); }

}  // namespace

bool DrawsRandomNumbers(const Node& node) {
  const auto is_key = [](const ArgDef& input) { return input.name == "seed" || input.name == "counter"; };
  return node.def && (node.Is(Trait::kRandom) || std::ranges::any_of(node.def->inputs, is_key));
}

NodeSet LiveNodes(const Graph& graph, const std::vector<Operation>& roots, const std::vector<Feed>& feeds) {
  const KnownTruths truths(graph, feeds);
  std::vector<const Node*> live_roots;
  for (const Operation root : roots) {
    if (!truths.IsDead(NodeOf(root))) live_roots.push_back(root.node());
  }
  return Walk(NodesOf(graph), std::move(live_roots), [&](const Node& node, Follow follow) {
    const bool selects = node.def && node.inputs.size() == 3 && node.input_arg(0).name == "condition";
    if (const std::optional<bool> choice = selects ? truths.Of(node.inputs[0]) : std::nullopt)
      return follow(NodeOf(node.inputs[*choice ? 1 : 2]));
    for (const Output input : node.inputs) {
      if (!truths.IsDead(input) && !std::ranges::count(feeds, input, &Feed::output)) follow(NodeOf(input));
    }
    for (const Operation input : node.control_inputs) {
      if (!truths.IsDead(NodeOf(input))) follow(NodeOf(input));
    }
  });
}

std::vector<train::TrainingFlag> FindTrainingFlags(const Model& model, const std::vector<Output>& inputs,
                                                   const std::vector<Operation>& results) {
  std::vector<train::TrainingFlag> flags;
  for (const Output input : inputs) {
    const bool is_variable = IsVariable(NodeOf(input));
    if (!is_variable && (!IsPlaceholder(input.op()) || !HoldsOneValue(input) || !IsPlain(input.dtype()))) continue;
    // A number of unknown shape that is called "train" or "test" may well be examples.
    const bool is_bool = is_variable || input.dtype() == DType::kBool;
    if (!is_bool && input.shape().rank() != 0 && !input.op().name().ends_with("learning_phase")) continue;
    std::optional<bool> in_steps = TrainingValueByName(model.NameOfInput(input));
    if (!in_steps) in_steps = TrainingValueByName(input.op().name());
    if (!in_steps && (is_bool || MayBeZeroOrOne(input))) in_steps = TrainingValueByEffect(model, input, results);
    if (in_steps) flags.push_back({input, *in_steps});
  }
  return flags;
}

ScopedMode::ScopedMode(Session& session, const std::vector<train::TrainingFlag>& flags, bool training)
    : session_(session) {
  for (const auto& [input, in_steps] : flags) {
    const Variable variable{.handle = input};
    if (!IsVariable(NodeOf(input)) || !session.IsInitialized(variable)) continue;
    before_.emplace_back(variable, session.GetVariable(variable));
    session.SetVariable(variable, Tensor::Scalar(in_steps == training));
  }
}

ScopedMode::~ScopedMode() {
  for (const auto& [variable, value] : before_) session_.SetVariable(variable, value);
}

Tensor FlagValue(Output input, bool value) {
  const Tensor scalar = Tensor::Scalar(value).Cast(input.dtype());
  return input.shape().has_rank() ? scalar.Reshaped(input.shape().dims()) : scalar;
}

}  // namespace sluice::internal
