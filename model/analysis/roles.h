// What the parts of an unknown graph are for, judged from its structure and, as a last resort, its names.
#pragma once

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/ir/node.h"
#include "model/model_impl.h"

namespace sluice::cli {

// A key that a graph reads from serialized tf.Examples.
struct ExampleFeature {
  std::string key;
  DType dtype;
  PartialShape shape;  // Unknown for a sparse feature.
  bool required;
};

// Whether it takes batches from a queue or an iterator, which the command doesn't fill: its outputs have to be fed.
bool IsPipelineEnd(Operation op);
bool IsPlaceholder(Operation op);
bool HasDefault(Operation op);  // A placeholder that needs no feed.
// Whether it has a value in every run, as those inside loops and branches do not.
bool IsFetchable(Output tensor);

// The first of each, in order, without those in `left_out`.
std::vector<Output> Distinct(std::vector<Output> tensors, const std::vector<Output>& left_out = {});

inline constexpr size_t kMostTrainOps = 12;  // To look for the losses of, which takes a walk through the graph each.

class Anatomy {
 public:
  Anatomy(const Graph& graph, const internal::ModelInfo& info);

  // Placeholders and the ends of input pipelines, but for those that only savers and initialisers read.
  const std::vector<Output>& inputs() const { return inputs_; }
  // Those that `roots` need when `fed` are given, with or without a default.
  std::vector<Output> InputsOf(const std::vector<Operation>& roots, const std::vector<Output>& fed = {}) const;
  // The inputs without a default among those.
  std::vector<Output> Unfed(const std::vector<Operation>& roots, const std::vector<Output>& fed = {}) const;
  // Whether it meets the model only in a loss or a metric.
  bool IsLabel(Output input) const;
  const std::vector<Operation>& consumers(Operation op) const { return consumers_[op.id()]; }
  bool HasSideEffects(Operation op) const { return facts_[op.id()].side_effects; }
  // The keys, if `input` goes to an op that parses tf.Examples.
  std::vector<ExampleFeature> FeaturesOf(Output input) const;

  // Each of these is ordered likeliest first.
  // What is left when saver, initialiser, gradient, optimizer and summary nodes are set aside.
  const std::vector<Output>& leaves() const { return leaves_; }
  // What the model computes without its labels. In a graph that has none, the leaves.
  const std::vector<Output>& predictions() const { return predictions_; }
  // The leaves that need labels, and the graph's own losses.
  const std::vector<Output>& measures() const { return measures_; }
  std::vector<Output> Candidates() const;  // Predictions, then measures.
  // The nodes that apply an optimizer's whole step.
  std::vector<Operation> TrainOps() const;
  // The tensor whose gradient a train op follows. Null if that is unclear.
  Output LossOf(Operation train_op) const;

 private:
  struct Facts {
    bool aside = false;         // It is or follows a saver, initialiser, gradient, optimizer or summary node.
    bool side_effects = false;  // Running it is sure to change something.
    bool trains = false;        // It is or follows an optimizer's update.
    bool from_input = false;    // Its value, and not just its shape, follows from an input's.
    bool after_input = false;   // It can't run without one.
    bool from_weights = false;
    bool from_label = false;  // It can't run without a label.
    bool layer = false;       // It applies weights.
    bool to_weights = false;  // It goes into a layer.
    bool to_measure = false;  // It goes into a reduction or a loss.
    int depth = 0;

    friend bool operator==(const Facts&, const Facts&) = default;
  };

  void Spread(bool forwards, const std::function<void(Operation, Facts&)>& update);
  void Classify(const internal::ModelInfo& info);
  void FindInputs();
  void FindOutputs();
  bool IsLayer(Operation op) const;
  bool MeetsLabels(Operation reader) const;
  bool IsResult(Operation op) const;
  Output BeforeLossPreparation(Output tensor) const;
  void Rank(std::vector<Output>& tensors, bool as_measures) const;

  const Graph& graph_;
  const std::vector<Operation> operations_;
  std::vector<std::vector<Operation>> consumers_;
  std::vector<Facts> facts_;
  std::vector<Output> inputs_, leaves_, predictions_, measures_;
  std::unordered_set<Output, internal::HandleHash> labels_;
};

}  // namespace sluice::cli
