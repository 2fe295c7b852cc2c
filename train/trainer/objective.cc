#include "cli/objective.h"

#include <algorithm>
#include <cmath>

#include "cli/inputs.h"
#include "cli/terminal.h"
#include "graph/algorithms/walk.h"
#include "io/text.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/state.h"

namespace sluice::cli {
namespace {

// A saved graph lists what was added to it, so that training can go on from it alone.
constexpr const char* kStepCollection = "sluice_train_op";
constexpr const char* kLossCollection = "sluice_loss";
constexpr const char* kLabelsCollection = "sluice_labels";

Output LastOf(const Graph& graph, const char* collection) {
  const std::vector<Output> members = graph.collection(collection);
  return members.empty() ? Output() : members.back();
}

// A flag that only a new optimizer has a use for, if any was given.
const char* FlagOfNewOptimizer(const TrainFlags& flags) {
  if (flags.lr) return "--lr";
  if (!flags.optimizer_options.empty()) return "--optimizer-option";
  if (!flags.lr_schedule.empty()) return "--lr-schedule";
  if (flags.clip_norm > 0) return "--clip-norm";
  if (flags.aggregation) return "--aggregation";
  if (!flags.train_vars.empty()) return "--train-vars";
  return flags.unfreeze.empty() ? nullptr : "--unfreeze";
}

// The input of the `activation` that made `output`, or else `output` itself. A loss on logits is stable where one on
// probabilities is not.
Output LogitsOf(Output output, std::string_view activation) {
  Output tensor = output;
  for (std::string type = tensor.op().type(); type.starts_with("Identity") || type == "Reshape" || type == "Squeeze";
       type = tensor.op().type()) {
    tensor = tensor.op().input(tensor.index());
  }
  return tensor.op().type() == activation ? tensor.op().input(0) : output;
}

}  // namespace

void CheckTrainFlags(const TrainFlags& flags) {
  CheckInputFlags(flags.inputs);
  CheckInputFlags({.feeds = flags.val_feeds});
  CheckOptimizerFlags(flags);
  if (flags.inputs.data.empty() && flags.steps == 0) throw UsageError("train needs --data, or else --steps");
  if (flags.val_split >= 1) throw UsageError("--val-split takes a fraction below 1");
  if (flags.inputs.data.empty() && (flags.val_split > 0 || !flags.labels.empty())) {
    throw UsageError(StrCat(flags.labels.empty() ? "--val-split" : "--labels", " needs --data"));
  }
  if (!flags.val_data.empty() && flags.labels.empty() != flags.val_labels.empty()) {
    throw UsageError("with --val-data, give both --labels and --val-labels, or neither");
  }
  if (!flags.output.empty() && flags.loss_fn.empty() && flags.new_head == 0) {
    throw UsageError("--output needs --loss-fn softmax, sigmoid or mse");
  }
  const char* other = !flags.optimizer.empty() ? "--optimizer"
                      : !flags.output.empty()  ? "--output"
                                               : FlagOfNewOptimizer(flags);
  if (!flags.train_op.empty() && other) {
    throw UsageError(StrCat("--train-op runs the model's own optimizer as it is, so it cannot go with ", other));
  }
}

Objective::Objective(OpenModel& model, const CommonFlags& common, const TrainFlags& flags, bool resumed)
    : model_(model), flags_(flags) {
  const Graph& graph = model.graph();
  const Output saved_step = LastOf(graph, kStepCollection);
  if (!flags.loss.empty()) loss_ = model.Result(flags.loss).tensor;
  if (resumed && saved_step && flags.train_op.empty()) {
    updates_ = {saved_step.op()};
    if (!flags.optimizer.empty() || flags.lr) Note("the saved graph has its optimizer, which goes on as it was set up");
  } else if (!flags.output.empty()) {
    AddLoss();
  } else if (flags.optimizer.empty()) {
    FindOwnUpdates(common);
  }
  if (!loss_ && (updates_.empty() || updates_[0] == saved_step.op())) loss_ = LastOf(graph, kLossCollection);
  if (!loss_ && !updates_.empty()) loss_ = model.anatomy().LossOf(updates_[0]);
  if (!loss_ && updates_.empty()) {
    const std::vector<Operation> own = model.anatomy().TrainOps();
    if (own.size() == 1) loss_ = model.anatomy().LossOf(own[0]);
    if (!loss_) {
      throw InvalidArgument(
          "say what to minimise with --loss, or for a model that has none with --output, --labels and ",
          "--loss-fn. The graph's outputs are", ListTensors(model.anatomy().Candidates()));
    }
  }
  if (loss_ && (loss_.index() < 0 || !IsFloating(loss_.dtype()))) {
    throw InvalidArgument("the loss '", ShortName(loss_), "' is ", TypeAndShape(loss_), ", but it has to be a float");
  }
  if (!labels_ && !flags.labels.empty() && !(labels_ = LastOf(graph, kLabelsCollection))) {
    throw UsageError("--labels goes with --output; give the labels of a model's own loss with --data NAME=SOURCE");
  }

  if (loss_) metrics_.push_back({"loss", loss_});
  if (accuracy_) metrics_.push_back({"accuracy", accuracy_});
  for (const std::string& name : flags.metrics) {
    if (!std::ranges::count(metrics_, name, &Named::name)) metrics_.push_back(model.Result(name));
  }
}

void Objective::FindOwnUpdates(const CommonFlags& common) {
  const Anatomy& anatomy = model_.anatomy();
  if (!flags_.train_op.empty()) updates_ = {model_.Result(flags_.train_op).tensor.op()};
  if (updates_.empty() && !common.signature.empty()) {
    for (const auto& [key, tensor] : model_.signature()->outputs) {
      const bool calls_for_effect = tensor.op().type() == "IdentityN" && !tensor.op().control_inputs().empty();
      const bool updates = anatomy.HasSideEffects(tensor.op()) || tensor.index() < 0 || calls_for_effect;
      if (updates && !std::ranges::count(updates_, tensor.op())) updates_.push_back(tensor.op());
      if (!loss_ && tensor.index() >= 0 && internal::Lower(key).find("loss") != std::string::npos) loss_ = tensor;
    }
  }
  if (const Output saved = LastOf(model_.graph(), kStepCollection); saved && updates_.empty()) updates_ = {saved.op()};
  if (updates_.empty()) {
    updates_ = anatomy.TrainOps();
    Strings names;
    for (const Operation op : updates_) names.push_back(op.name());
    if (names.size() > 1) {
      throw InvalidArgument("the model has several optimizers; choose one of ", internal::JoinNames(names),
                            " with --train-op, or a new one with --optimizer");
    }
  }
  if (const char* flag = FlagOfNewOptimizer(flags_); flag && !updates_.empty()) {
    throw UsageError(StrCat(flag, " is for a new optimizer, but the model's own, '", updates_[0].name(),
                            "', is in use; add --optimizer to replace it"));
  }
}

// A dense layer that starts at zero, which needs no seed and disturbs the features least.
Output Objective::AddHead(Output features) {
  const Scope s = Scope(model_.impl().graph).Nested("head");
  const PartialShape shape = features.shape();
  if (shape.rank() == 4 && !shape.Slice(1).IsFullyKnown()) features = ops::Mean(s, features, {1, 2});
  const Dim width = features.shape().rank() > 1 ? features.shape().Slice(1).size() : Dim();
  if (!width.known()) {
    throw InvalidArgument("a new head needs the number of features, but '", flags_.output, "' has shape ", shape,
                          "; `sluice inspect --nodes` shows the shapes of other tensors");
  }
  if (LogitsOf(features, "Softmax") != features) {
    Note(
        StrCat("'", flags_.output, "' holds the old classes' probabilities; a layer before it is likely to do better"));
  }
  head_ = {ops::Variable(s.WithName("kernel"), ops::Zeros(s, Dims{width.value(), flags_.new_head}, features.dtype())),
           ops::Variable(s.WithName("bias"), ops::Zeros(s, Dims{flags_.new_head}, features.dtype()))};
  const Output flat = ops::Reshape(s, features, Dims{-1, width.value()});
  const Output logits = ops::BiasAdd(s.WithName("logits"), ops::MatMul(s, flat, head_[0]), head_[1]);
  const Output prediction = flags_.loss_fn == "mse"       ? logits
                            : flags_.loss_fn == "sigmoid" ? ops::Sigmoid(s.WithName("probabilities"), logits)
                                                          : ops::Softmax(s.WithName("probabilities"), logits);

  // The new head is now what the model is for.
  SignatureDef signature;
  signature.outputs[flags_.loss_fn == "mse" ? "outputs" : "probabilities"] = prediction;
  for (const Output input : model_.anatomy().Unfed({prediction})) signature.inputs[model_.NameOfInput(input)] = input;
  model_.impl().info.signatures["serving_default"] = signature;
  return prediction;
}

// Labels are one-hot where the classes are known, since class numbers convert to that and soft labels then work too.
Output Objective::AddSoftmaxLoss(const Scope& s, Output logits) {
  const Scope labels_scope = Scope(model_.impl().graph).WithName("labels");
  const Dim classes = logits.shape().rank() > 0 ? logits.shape().dim(-1) : Dim();
  if (classes.Is(1)) throw InvalidArgument("softmax needs two classes or more; for one, use --loss-fn sigmoid");
  const bool one_each =
      logits.shape().rank() > 1 && classes.known() && logits.shape().Slice(1).size().Is(classes.value());
  const Output width = classes.known() ? ops::Const(s, classes.value())
                                       : ops::Gather(s, ops::Shape(s, logits), ops::Rank(s, logits) - 1);
  const Output rows = ops::Reshape(s, logits, ops::Pack(s, {-1, width}));
  Output wanted, losses;
  if (one_each) {
    labels_ = ops::Placeholder(labels_scope, logits.dtype(), {-1, classes});
    wanted = ops::ArgMax(s, labels_, 1);
    losses = ops::SoftmaxCrossEntropyWithLogits(s, rows, labels_);
  } else {
    labels_ = ops::Placeholder(labels_scope, DType::kInt64);
    wanted = ops::Reshape(s, labels_, Dims{-1});
    losses = ops::SparseSoftmaxCrossEntropyWithLogits(s, rows, wanted);
  }
  accuracy_ = ops::Equal(s, ops::ArgMax(s, rows, 1), wanted);
  return losses;
}

void Objective::AddLoss() {
  Output output = model_.Result(flags_.output).tensor;
  if (output.index() < 0 || !IsFloating(output.dtype())) {
    throw InvalidArgument("the output '", flags_.output, "' is ", TypeAndShape(output), ", but it has to be a float");
  }
  if (flags_.new_head > 0) output = AddHead(output);
  const Scope root(model_.impl().graph), s = root.Nested("loss_terms");
  Output losses;
  if (flags_.loss_fn.empty() || flags_.loss_fn == "softmax") {
    losses = AddSoftmaxLoss(s, LogitsOf(output, "Softmax"));
  } else {
    labels_ = ops::Placeholder(root.WithName("labels"), output.dtype(), output.shape());
    const Output z = flags_.loss_fn == "mse" ? output : LogitsOf(output, "Sigmoid");
    const Output wanted = ops::Reshape(s, labels_, ops::Shape(s, z));  // Broadcasting would hide a wrong shape.
    losses = flags_.loss_fn == "mse" ? ops::SquaredDifference(s, z, wanted) : ops::Softplus(s, z) - z * wanted;
    if (flags_.loss_fn == "sigmoid") accuracy_ = ops::Equal(s, ops::Greater(s, z, 0), ops::Greater(s, wanted, 0.5));
  }
  loss_ = ops::Mean(root.WithName("loss"), losses);
  if (accuracy_) accuracy_ = ops::Mean(root.WithName("accuracy"), ops::Cast(s, accuracy_, DType::kFloat));
  model_.graph().AddToCollection(kLabelsCollection, labels_);
}

std::vector<Variable> Objective::VariablesToTrain() const {
  const Graph& graph = model_.graph();
  std::vector<bool> needed(graph.num_operations());
  for (const Operation op : internal::Ancestors(graph, {loss_})) needed[op.id()] = true;
  std::vector<Variable> variables = graph.variables();
  std::erase_if(variables, [&](const Variable& variable) { return !needed[variable.handle.op().id()]; });
  for (const std::string& pattern : flags_.train_vars) {
    if (std::ranges::none_of(variables, [&](const Variable& v) { return internal::GlobMatch(pattern, v.name()); })) {
      throw NotFound("--train-vars '", pattern, "' matches no variable that the loss depends on");
    }
  }
  std::erase_if(variables, [&](const Variable& variable) {
    const auto matches = [&](const std::string& pattern) { return internal::GlobMatch(pattern, variable.name()); };
    if (std::ranges::count(head_, variable.handle, &Variable::handle) ||
        std::ranges::count(flags_.train_vars, variable.name()))
      return false;
    return !variable.trainable || (!flags_.train_vars.empty() && std::ranges::none_of(flags_.train_vars, matches));
  });
  if (variables.empty()) {
    throw InvalidArgument("the loss '", ShortName(loss_),
                          "' depends on no trainable variable; if the graph is frozen, ",
                          "pass --unfreeze GLOB or --new-head CLASSES");
  }
  return variables;
}

void Objective::AddOptimizer(int64_t total_steps) {
  if (!updates_.empty()) return;
  Graph& graph = model_.graph();
  updates_ = {AddNewOptimizer(Scope(model_.impl().graph), flags_, total_steps, loss_, VariablesToTrain())};
  graph.AddToCollection(kStepCollection, {updates_[0], -1});
  graph.AddToCollection(kLossCollection, loss_);
}

}  // namespace sluice::cli
