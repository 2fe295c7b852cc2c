#include "cli/anatomy.h"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "graph/algorithms/walk.h"
#include "graph/ir/graph_impl.h"
#include "io/text.h"

namespace sluice::cli {
namespace {

using internal::Flow;
using internal::NodeOf;
using Words = std::initializer_list<std::string_view>;

bool IsAnyOf(std::string_view text, Words words) { return std::ranges::count(words, text) > 0; }

bool Mentions(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

bool IsUnderGradients(const std::string& name) {
  return internal::GlobMatch("*/gradients/*", "/" + name) || internal::GlobMatch("*/gradients_[0-9]*/*", "/" + name);
}

// Whether its name is other than the one that a builder would make up, such as "strided_slice_2" for a StridedSlice.
bool HasChosenName(Operation op) {
  std::string word = internal::Lower(op.name().substr(op.name().rfind('/') + 1));
  std::erase_if(word, [](char c) { return c == '_' || (c >= '0' && c <= '9'); });
  std::string type = internal::Lower(op.type());
  std::erase_if(type, [](char c) { return c >= '0' && c <= '9'; });
  return word != type && word + "v" != type && !IsAnyOf(word, {"truediv", "div", "stack", "unstack", "split"});
}

// Libraries leave unread nodes in their own scopes. A graph's author names what it is for, at the top.
bool IsPublic(Operation op) { return HasChosenName(op) && op.name().find('/') == std::string::npos; }

bool IsUpdate(Operation op) { return Mentions(op.type(), {"Apply"}); }

// A frozen graph's assignments are to constants.
bool WritesAVariable(Operation op) {
  const internal::Node& node = NodeOf(op);
  if (!(node.def ? node.def->writes_variables : IsUpdate(op)) || node.inputs.empty()) return false;
  const internal::Node* variable = internal::VariableBehind(node.inputs[0]);
  return variable && internal::IsVariable(*variable);
}

bool HasEffect(Operation op) {
  return WritesAVariable(op) ||
         IsAnyOf(op.type(), {"Save", "SaveSlices", "SaveV2", "WriteFile", "MergeV2Checkpoints"}) ||
         Mentions(op.type(),
                  {"LookupTableInsert", "LookupTableImport", "LookupTableRemove", "InitializeTable", "QueueEnqueue"});
}

bool IsHousekeeping(Operation op) {
  const std::string& type = op.type();
  return type.starts_with("Restore") || type.starts_with("ShardedFile") || type.ends_with("Grad") ||
         Mentions(type, {"Summary", "Initialized", "BackpropFilter"}) || IsUnderGradients(op.name());
}

bool ReadsOnlyShapes(Operation op) {
  return (NodeOf(op).def && NodeOf(op).def->reads_only_shapes) || IsAnyOf(op.type(), {"ZerosLike", "OnesLike"});
}

bool HoldsWeights(Operation op) {
  if (internal::IsVariable(NodeOf(op))) return true;
  return op.type() == "Const" && op.num_outputs() == 1 && IsFloating(op.output().dtype()) &&
         op.output().shape().rank() > 1;
}

bool IsReduction(Operation op) {
  return IsAnyOf(op.type(), {"Mean", "Sum", "L2Loss"}) || Mentions(op.type(), {"CrossEntropy", "CTCLoss"});
}

std::vector<Operation> Sources(Operation op) {
  std::vector<Operation> sources = op.control_inputs();
  for (const Output input : op.inputs()) sources.push_back(input.op());
  return sources;
}

// The inputs whose values reach its outputs.
std::span<const Output> ValueInputs(Operation op) {
  const std::span<const Output> inputs = NodeOf(op).inputs;
  if (ReadsOnlyShapes(op) || IsPipelineEnd(op)) return {};
  return NodeOf(op).flow == Flow::kSwitch && !inputs.empty() ? inputs.first(1) : inputs;
}

std::vector<std::string> KeysAt(Operation op, int input) {
  const Tensor* keys = input < op.num_inputs() ? op.input(input).constant() : nullptr;
  if (!keys || keys->dtype() != DType::kString) return {};
  std::vector<std::string> texts;
  for (const String& key : keys->values<String>()) texts.emplace_back(key.view());
  return texts;
}

std::vector<ExampleFeature> FeaturesParsedBy(Operation op) {
  const Attrs& attrs = op.attrs();
  const auto sparse_types = attrs.GetOr<std::vector<DType>>("sparse_types", {});
  const auto dense_types = attrs.GetOr<std::vector<DType>>("Tdense", {});
  const auto shapes = attrs.GetOr<std::vector<PartialShape>>("dense_shapes", {});
  // The sparse keys come first, and then the dense ones, in each generation's own way.
  std::vector<std::string> keys = attrs.GetOr<std::vector<std::string>>("sparse_keys", {});
  std::ranges::copy(attrs.GetOr<std::vector<std::string>>("dense_keys", {}), std::back_inserter(keys));
  const int first_default = op.num_inputs() - static_cast<int>(dense_types.size());
  for (int i = 2; i < first_default; ++i) std::ranges::copy(KeysAt(op, i), std::back_inserter(keys));
  if (keys.size() < sparse_types.size() + dense_types.size() || shapes.size() != dense_types.size() ||
      first_default < 1)
    return {};

  std::vector<ExampleFeature> features;
  for (const DType dtype : sparse_types)
    features.push_back({keys[features.size()], dtype, PartialShape::Unknown(), false});
  for (int i = 0; i < std::ssize(dense_types); ++i) {
    const bool required = op.input(first_default + i).shape().size().Is(0) && shapes[i].IsFullyKnown();
    features.push_back({keys[features.size()], dense_types[i], shapes[i], required});
  }
  for (const DType dtype : attrs.GetOr<std::vector<DType>>("ragged_value_types", {})) {
    if (features.size() < keys.size())
      features.push_back({keys[features.size()], dtype, PartialShape::Unknown(), false});
  }
  return features;
}

}  // namespace

std::vector<Output> Distinct(std::vector<Output> tensors, const std::vector<Output>& left_out) {
  std::unordered_set<Output, internal::HandleHash> seen(left_out.begin(), left_out.end());
  std::erase_if(tensors, [&](Output tensor) { return !seen.insert(tensor).second; });
  return tensors;
}

bool IsPipelineEnd(Operation op) {
  return op.type().starts_with("QueueDequeue") || (!op.is_supported() && op.type().starts_with("IteratorGetNext"));
}

bool IsPlaceholder(Operation op) { return op.type().starts_with("Placeholder") && op.num_outputs() == 1; }

bool HasDefault(Operation op) { return op.type() == "PlaceholderWithDefault"; }

bool IsFetchable(Output tensor) {
  const internal::Node& node = NodeOf(tensor);
  return node.flow != Flow::kSwitch && node.region->kind == internal::Region::Kind::kRoot &&
         StorageType(tensor.dtype()) != DType::kResource;
}

Anatomy::Anatomy(const Graph& graph, const internal::ModelInfo& info)
    : graph_(graph), operations_(graph.operations()), consumers_(operations_.size()), facts_(operations_.size()) {
  for (const Operation op : operations_) {
    internal::ForEachInput(internal::NodeOf(op),
                           [&](const internal::Node& input) { consumers_[input.id].push_back(op); });
  }
  Classify(info);
  FindInputs();
  FindOutputs();
}

// Facts only ever become true. Each sweep carries them round one more loop.
void Anatomy::Spread(bool forwards, const std::function<void(Operation, Facts&)>& update) {
  constexpr int kMostSweeps = 32;
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    const std::vector<Facts> before = facts_;
    for (size_t i = 0; i < operations_.size(); ++i) {
      const Operation op = operations_[forwards ? i : operations_.size() - 1 - i];
      update(op, facts_[op.id()]);
    }
    if (facts_ == before) return;
  }
}

void Anatomy::Classify(const internal::ModelInfo& info) {
  for (const Operation op : operations_) {
    Facts& facts = facts_[op.id()];
    facts = {.aside = IsHousekeeping(op) || op == info.saver_path.op(),
             .side_effects = HasEffect(op),
             .trains = IsUpdate(op),
             .from_input = IsPlaceholder(op) || IsPipelineEnd(op),
             .from_weights = HoldsWeights(op)};
    for (const Operation source : Sources(op)) facts.depth = std::max(facts.depth, facts_[source.id()].depth + 1);
  }
  for (const Operation op : operations_) {  // The rest of a saver follows from its path.
    if (op.type().starts_with("Restore") && op.num_inputs() > 0) facts_[op.input(0).op().id()].aside = true;
  }
  Spread(/*forwards=*/true, [&](Operation op, Facts& facts) {
    // What happens in a branch or a loop, such as batch normalisation's updates, may well not happen.
    const bool conditional = NodeOf(op).flow == Flow::kMerge;
    for (const Operation source : Sources(op)) {
      const Facts& before = facts_[source.id()];
      facts.side_effects |= before.side_effects && !conditional;
      facts.aside |= before.aside && !(conditional && before.side_effects);
      facts.trains |= before.trains;
      facts.after_input |= before.after_input || before.from_input;
    }
    facts.aside |= facts.side_effects;
    for (const Output input : ValueInputs(op)) {
      facts.from_input |= facts_[input.op().id()].from_input;
      facts.from_weights |= facts_[input.op().id()].from_weights;
    }
  });
  Spread(/*forwards=*/false, [&](Operation op, Facts& facts) {
    if (facts.aside || ReadsOnlyShapes(op)) return;
    facts.layer = IsLayer(op);
    const bool to_weights = facts.to_weights || facts.layer, to_measure = facts.to_measure || IsReduction(op);
    for (const Output input : NodeOf(op).inputs) {
      facts_[input.op().id()].to_weights |= to_weights;
      facts_[input.op().id()].to_measure |= to_measure;
    }
  });
}

// Whether it applies weights. A scalar that comes from weights alone is a regulariser, unless it scales a tensor.
bool Anatomy::IsLayer(Operation op) const {
  return std::ranges::any_of(ValueInputs(op), [&](Output input) {
    const Facts& operand = facts_[input.op().id()];
    const bool scales = op.type() == "Mul" && op.output().shape().rank() != 0;
    return operand.from_weights && !operand.from_input &&
           (input.shape().rank() != 0 || scales || input.dtype() == DType::kResource);
  });
}

void Anatomy::FindInputs() {
  std::vector<Operation> roots;
  for (const Operation op : operations_) {
    const bool in_use = op.is_supported() && (facts_[op.id()].trains || IsResult(op));
    if (in_use || (IsPlaceholder(op) && consumers(op).empty())) roots.push_back(op);
  }
  inputs_ = InputsOf(roots);

  const bool has_features =
      std::ranges::any_of(inputs_, [&](Output input) { return facts_[input.op().id()].to_weights; });
  for (const Output input : inputs_) {
    bool to_weights = false, to_measure = false;  // A pipeline's outputs share a node, so look at their readers.
    for (const Operation reader : consumers(input.op())) {
      const Facts& facts = facts_[reader.id()];
      if (facts.aside || ReadsOnlyShapes(reader)) continue;
      if (IsPipelineEnd(input.op()) && !std::ranges::count(NodeOf(reader).inputs, input)) continue;
      to_weights |= facts.to_weights || facts.layer;
      to_measure |= facts.to_measure || IsReduction(reader);
    }
    const bool named = Mentions(internal::Lower(input.op().name()), {"label", "y_true"});
    if (to_measure && !HasDefault(input.op()) && (named || (has_features && !to_weights))) labels_.insert(input);
  }
  if (labels_.empty()) return;
  Spread(/*forwards=*/true, [&](Operation op, Facts& facts) {
    for (const Operation source : Sources(op)) facts.from_label |= facts_[source.id()].from_label;
    for (const Output input : NodeOf(op).inputs) facts.from_label |= IsLabel(input);
  });
}

// Whether anyone could have meant it as an output.
bool Anatomy::IsResult(Operation op) const {
  const Facts& facts = facts_[op.id()];
  return !facts.aside && op.num_outputs() > 0 && IsFetchable(op.output()) && !IsPlaceholder(op) && !IsPipelineEnd(op) &&
         !op.type().starts_with("TensorArrayWrite") && !op.type().starts_with("TensorArrayScatter") &&
         !op.type().starts_with("TensorArraySize") &&
         !Mentions(op.type(), {"Dataset", "Iterator", "Queue", "Reader"}) &&
         !Mentions(op.name(), {"/update_", "/Assert/", "/assert_"});
}

// Whether `reader` needs labels, or leads to a node that does within a branch, where some losses are built.
bool Anatomy::MeetsLabels(Operation reader) const {
  constexpr int kMostVisited = 16;
  std::vector<Operation> reached = {reader};
  for (size_t i = 0; i < std::min<size_t>(reached.size(), kMostVisited); ++i) {
    const Operation op = reached[i];
    if (facts_[op.id()].aside || ReadsOnlyShapes(op)) continue;
    if (facts_[op.id()].from_label) return true;
    if (op.num_outputs() > 0 && !IsFetchable(op.output()))
      std::ranges::copy(consumers(op), std::back_inserter(reached));
  }
  return false;
}

void Anatomy::FindOutputs() {
  const auto read_by = [&](Operation op, const auto& test) {
    return std::ranges::any_of(consumers(op), [&](Operation reader) {
      return !facts_[reader.id()].aside && !ReadsOnlyShapes(reader) && test(reader);
    });
  };
  const auto meets_labels = [&](Operation reader) { return MeetsLabels(reader); };
  std::vector<Output> loose_ends, constant;
  for (const Operation op : operations_) {
    const Facts& facts = facts_[op.id()];
    if (!IsResult(op)) continue;
    const bool is_leaf = !read_by(op, [](Operation) { return true; });
    const bool loose = NodeOf(op).flow == Flow::kExit;  // A loop has one for each of its variables, read or not.
    if (is_leaf && !facts.from_input && consumers(op).empty()) constant.push_back(op.output());
    if (!facts.from_input && !(facts.after_input && consumers(op).empty() && IsPublic(op))) continue;
    if (is_leaf && loose) loose_ends.push_back(op.output());
    if (loose) continue;
    // Unread inputs of Assert and the like are only control dependencies of something else.
    const bool only_checked = !consumers(op).empty() && op.output().dtype() == DType::kBool;
    if (is_leaf && !only_checked) leaves_.push_back(op.output());
    if (is_leaf && !only_checked && facts.from_label && facts.from_weights) measures_.push_back(op.output());
    const bool ends = is_leaf ? !only_checked : read_by(op, meets_labels);
    if (ends && !facts.from_label && (labels_.empty() || facts.from_weights)) {
      predictions_.push_back(is_leaf ? op.output() : BeforeLossPreparation(op.output()));
    }
  }
  if (measures_.empty() && std::ranges::any_of(leaves_, IsPublic)) {
    std::erase_if(leaves_,
                  [](Output leaf) { return !HasChosenName(leaf.op()) && leaf.name().find('/') != std::string::npos; });
  }
  if (leaves_.empty()) leaves_ = loose_ends.empty() ? constant : loose_ends;
  if (leaves_.empty()) {  // Everything goes into a gradient or an update, or the graph is just its variables.
    for (const Operation op : operations_) {
      const bool unread = IsResult(op) && !read_by(op, [](Operation) { return true; });
      if (unread && facts_[op.id()].from_weights) leaves_.push_back(op.output());
    }
  }
  if (measures_.empty()) predictions_ = leaves_;
  const std::vector<Operation> train_ops = TrainOps();
  for (size_t i = 0; i < std::min(train_ops.size(), kMostTrainOps); ++i) {
    if (const Output loss = LossOf(train_ops[i])) measures_.push_back(loss);
  }
  measures_ = Distinct(measures_);
  predictions_ = Distinct(predictions_, measures_);
  Rank(leaves_, false);
  Rank(predictions_, false);
  Rank(measures_, true);
}

// Losses reshape, clip and take logarithms before they compare.
Output Anatomy::BeforeLossPreparation(Output tensor) const {
  while (tensor.op().num_inputs() > 0 && IsResult(tensor.op().input(0).op())) {
    const std::string& type = tensor.op().type();
    const bool in_loss = Mentions(internal::Lower(tensor.op().name()), {"loss", "entropy"});
    const bool flattens =
        type == "Reshape" && !HasChosenName(tensor.op()) && std::ranges::any_of(consumers(tensor), IsReduction);
    if (!in_loss && !flattens && !IsAnyOf(type, {"Log", "ClipByValue"})) break;
    const std::vector<Output> inputs = tensor.op().inputs();
    const auto source = std::ranges::find_if(inputs, [&](Output input) { return facts_[input.op().id()].from_input; });
    if (source == inputs.end() || !IsResult(source->op())) break;
    tensor = *source;
  }
  return tensor;
}

void Anatomy::Rank(std::vector<Output>& tensors, bool as_measures) const {
  const auto likelihood = [&](Output tensor) {
    const Operation op = tensor.op();
    const std::string name = internal::Lower(op.name());
    int score = IsPublic(op) ? 3 : int{HasChosenName(op)};
    if (as_measures) {
      score += 4 * int{Mentions(name, {"loss", "cost"})} + 2 * int{tensor.shape().rank() == 0};
    } else {
      score += 3 * int{Mentions(name, {"output", "logit", "prob", "pred", "score", "detection", "result"})};
      score += 3 * int{facts_[op.id()].to_measure};  // It is what training shaped.
      score += 2 * int{IsAnyOf(op.type(), {"Softmax", "Sigmoid"})} + int{IsFloating(tensor.dtype())};
      score -= 4 * int{facts_[op.id()].from_label} + 4 * int{!facts_[op.id()].from_weights} +
               2 * int{tensor.shape().rank() == 0};
    }
    return std::pair(score, facts_[op.id()].depth);
  };
  std::unordered_map<Output, std::pair<int, int>, internal::HandleHash> scores;
  for (const Output tensor : tensors) scores[tensor] = likelihood(tensor);
  std::ranges::stable_sort(tensors, [&](Output a, Output b) { return scores[a] > scores[b]; });
}

std::vector<Output> Anatomy::Candidates() const {
  std::vector<Output> candidates = predictions_;
  candidates.insert(candidates.end(), measures_.begin(), measures_.end());
  return candidates;
}

std::vector<Output> Anatomy::InputsOf(const std::vector<Operation>& roots, const std::vector<Output>& fed) const {
  std::vector<Output> cut = fed, inputs;
  for (const Operation op : operations_) {
    if (IsPipelineEnd(op)) std::ranges::copy(op.outputs(), std::back_inserter(cut));
  }
  std::unordered_set<Output, internal::HandleHash> seen(fed.begin(), fed.end());
  for (const Operation op : internal::Ancestors(graph_, roots, cut)) {
    if (IsPlaceholder(op) && seen.insert(op.output()).second) inputs.push_back(op.output());
    for (const Output input : op.inputs()) {
      if (IsPipelineEnd(input.op()) && seen.insert(input).second) inputs.push_back(input);
    }
  }
  std::ranges::sort(inputs, {}, [](Output input) { return std::pair(input.op().id(), input.index()); });
  return inputs;
}

std::vector<Output> Anatomy::Unfed(const std::vector<Operation>& roots, const std::vector<Output>& fed) const {
  std::vector<Output> inputs = InputsOf(roots, fed);
  std::erase_if(inputs, [](Output input) { return HasDefault(input.op()); });
  return inputs;
}

bool Anatomy::IsLabel(Output input) const { return labels_.contains(input); }

std::vector<ExampleFeature> Anatomy::FeaturesOf(Output input) const {
  std::vector<ExampleFeature> features;
  if (input.dtype() != DType::kString) return features;
  for (std::vector<Output> pending = {input}; !pending.empty();) {
    const Output tensor = pending.back();
    pending.pop_back();
    for (const Operation reader : consumers(tensor.op())) {
      if (reader.input(0) != tensor || !reader.is_supported()) continue;
      if (IsAnyOf(reader.type(), {"Identity", "Reshape", "ExpandDims", "Squeeze"})) pending.push_back(reader.output());
      if (!IsAnyOf(reader.type(), {"ParseExample", "ParseExampleV2", "ParseSingleExample"})) continue;
      for (const ExampleFeature& feature : FeaturesParsedBy(reader)) {
        if (!std::ranges::count(features, feature.key, &ExampleFeature::key)) features.push_back(feature);
      }
    }
  }
  return features;
}

std::vector<Operation> Anatomy::TrainOps() const {
  std::vector<Operation> ops;
  for (const Output member : graph_.collection("train_op")) {
    if (!std::ranges::count(ops, member.op())) ops.push_back(member.op());
  }
  if (!ops.empty()) return ops;
  std::vector<bool> followed(operations_.size());
  for (const Operation op : operations_) {
    for (const Operation source : Sources(op)) followed[source.id()] = true;
  }
  for (const Operation op : operations_) {
    if (facts_[op.id()].trains && !followed[op.id()]) ops.push_back(op);
  }
  return ops;
}

// The last node of the forward graph that a gradient node undoes, which TensorFlow names "gradients/NODE_grad/...".
Output Anatomy::LossOf(Operation train_op) const {
  Operation loss;
  for (const Operation op : internal::Ancestors(graph_, {train_op})) {
    const std::string& name = op.name();
    const size_t end = name.rfind("_grad/");
    if (end == std::string::npos || !IsUnderGradients(name)) continue;
    size_t begin = name.find('/', name.find("gradients")) + 1;
    if (name.compare(begin, 10, "gradients/") == 0) begin += 10;  // Keras's optimizers nest two such scopes.
    const Operation forward = begin < end ? graph_.FindOperation(name.substr(begin, end - begin)) : Operation();
    if (!forward || forward.id() >= std::ssize(facts_) || !IsResult(forward)) continue;
    if (!loss || facts_[forward.id()].depth > facts_[loss.id()].depth) loss = forward;
  }
  // Sums and Identity pass a gradient on without a node of their own.
  while (loss) {
    const std::vector<Operation>& readers = consumers(loss);
    const auto next = std::ranges::find_if(readers, [&](Operation reader) {
      return IsAnyOf(reader.type(), {"Identity", "AddN", "Add", "AddV2"}) && IsResult(reader) &&
             reader.output().shape().rank() == 0;
    });
    if (next == readers.end()) break;
    loss = *next;
  }
  return loss ? loss.output() : Output();
}

}  // namespace sluice::cli
