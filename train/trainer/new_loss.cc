#include "train/trainer/new_loss.h"

#include "model/analysis/roles.h"
#include "model/analysis/wording.h"
#include "model/model_impl.h"
#include "sluice/op_traits.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/state.h"

namespace sluice::internal {
namespace {

using enum train::LossFunction;

bool KeepsElements(const Node& node) {
  return node.def && node.def->view && node.flow == Flow::kNone && !node.Is(Trait::kRunsAsIdentity);
}

// The input of the `activation` that made `output`, or else `output` itself. A loss on logits is stable where one on
// probabilities is not.
Output LogitsOf(Output output, std::string_view activation) {
  Output tensor = output;
  while (KeepsElements(NodeOf(tensor))) tensor = tensor.op().input(tensor.index());
  return NodeOf(tensor).Computes(activation) ? tensor.op().input(0) : output;
}

Output Activated(const Scope& s, Output logits, train::LossFunction function) {
  if (function == kMeanSquaredError) return logits;
  const Scope named = s.WithName("probabilities");
  return function == kSigmoid ? ops::Sigmoid(named, logits) : ops::Softmax(named, logits);
}

// A dense layer that starts at zero, which needs no seed and disturbs the features least.
Output AddHead(const Model& model, const train::TrainOptions& options, Output features, NewLoss& added) {
  const Scope s = Scope(model.graph()).Nested("head");
  const PartialShape shape = features.shape();
  if (shape.rank() == 4 && !shape.Slice(1).IsFullyKnown()) features = ops::Mean(s, features, {1, 2});
  const Dim width = features.shape().rank() > 1 ? features.shape().Slice(1).size() : Dim();
  if (!width.known()) {
    throw InvalidArgument("a new head needs the number of features, but '", options.output.name, "' has shape ", shape,
                          "; `sluice inspect --nodes` shows the shapes of other tensors");
  }
  if (LogitsOf(features, "Softmax") != features) {
    Tell(model, StrCat("'", options.output.name,
                       "' holds the old classes' probabilities; a layer before it is likely to do better"));
  }
  const DType dtype = features.dtype();
  added.head = {ops::Variable(s.WithName("kernel"), ops::Zeros(s, Dims{width.value(), options.new_head}, dtype)),
                ops::Variable(s.WithName("bias"), ops::Zeros(s, Dims{options.new_head}, dtype))};
  const Output flat = ops::Reshape(s, features, Dims{-1, width.value()});
  const Output logits = ops::BiasAdd(s.WithName("logits"), ops::MatMul(s, flat, added.head[0]), added.head[1]);
  const Output prediction = Activated(s, logits, options.loss_fn.value_or(kSoftmax));

  // The new head is now what the model is for.
  SignatureDef signature;
  signature.outputs[options.loss_fn == kMeanSquaredError ? "outputs" : "probabilities"] = prediction;
  for (const Output input : model.anatomy().Unfed({prediction})) signature.inputs[model.NameOfInput(input)] = input;
  model.impl().info.signatures["serving_default"] = signature;
  return prediction;
}

// Labels are one-hot where the classes are known, since class numbers convert to that and soft labels then work too.
Output SoftmaxLosses(const Scope& s, const Scope& of_labels, Output logits, NewLoss& added) {
  const Dim classes = logits.shape().rank() > 0 ? logits.shape().dim(-1) : Dim();
  const bool one_each =
      logits.shape().rank() > 1 && classes.known() && logits.shape().Slice(1).size().Is(classes.value());
  const Output width = classes.known() ? ops::Const(s, classes.value())
                                       : ops::Gather(s, ops::Shape(s, logits), ops::Rank(s, logits) - 1);
  const Output rows = ops::Reshape(s, logits, ops::Pack(s, {-1, width}));
  Output wanted, losses;
  if (one_each) {
    added.labels = ops::Placeholder(of_labels, logits.dtype(), {-1, classes});
    wanted = ops::ArgMax(s, added.labels, 1);
    losses = ops::SoftmaxCrossEntropyWithLogits(s, rows, added.labels);
  } else {
    added.labels = ops::Placeholder(of_labels, DType::kInt64);
    wanted = ops::Reshape(s, added.labels, Dims{-1});
    losses = ops::SparseSoftmaxCrossEntropyWithLogits(s, rows, wanted);
  }
  added.accuracy = ops::Equal(s, ops::ArgMax(s, rows, 1), wanted);
  return losses;
}

Output ElementLosses(const Scope& s, const Scope& of_labels, Output output, train::LossFunction function,
                     NewLoss& added) {
  added.labels = ops::Placeholder(of_labels, output.dtype(), output.shape());
  const Output z = function == kSigmoid ? LogitsOf(output, "Sigmoid") : output;
  const Output wanted = ops::Reshape(s, added.labels, ops::Shape(s, z));  // Broadcasting would hide a wrong shape.
  if (function == kMeanSquaredError) return ops::SquaredDifference(s, z, wanted);
  const Output losses = ops::Softplus(s, z) - z * wanted;
  added.accuracy = ops::Equal(s, ops::Greater(s, z, 0), ops::Greater(s, wanted, 0.5));
  return losses;
}

}  // namespace

NewLoss AddLoss(const Model& model, const train::TrainOptions& options) {
  Output output = model.FindResult(options.output).tensor;
  if (output.index() < 0 || !IsFloating(output.dtype())) {
    throw InvalidArgument("the output '", options.output.name, "' is ", TypeAndShape(output),
                          ", but it has to be a float");
  }
  NewLoss added;
  if (options.new_head > 0) output = AddHead(model, options, output, added);
  const Scope root(model.graph()), s = root.Nested("loss_terms"), of_labels = root.WithName("labels");
  const train::LossFunction function = options.loss_fn.value_or(kSoftmax);
  if (function == kSoftmax && output.shape().rank() > 0 && output.shape().dim(-1).Is(1)) {
    throw InvalidArgument("softmax needs two classes or more; for one, use ", OptionName(model.messages(), "loss_fn"),
                          " sigmoid");
  }
  const Output losses = function == kSoftmax ? SoftmaxLosses(s, of_labels, LogitsOf(output, "Softmax"), added)
                                             : ElementLosses(s, of_labels, output, function, added);
  added.loss = ops::Mean(root.WithName("loss"), losses);
  if (added.accuracy)
    added.accuracy = ops::Mean(root.WithName("accuracy"), ops::Cast(s, added.accuracy, DType::kFloat));
  model.graph()->AddToCollection(kLabelsCollection, added.labels);
  return added;
}

}  // namespace sluice::internal
