// Moves what follows a product or a convolution into its kernel: output = activation(sums * scale + bias + addend).
// Batch norm becomes part of the scale and the bias, so the weights are never copied.
#include <algorithm>
#include <cmath>

#include "core/copy.h"
#include "kernels/gemm/epilogue.h"
#include "session/compiler/analysis/loop_stages.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A batch norm has the most, of the ops that can be absorbed.
constexpr size_t kMostInputs = 5;

bool IsChannelsLast(const Node& node) { return node.attrs.GetOr<std::string>("data_format", "NHWC") == "NHWC"; }

// An infinite factor doesn't distribute over a sum.
bool IsFiniteIfKnown(Output tensor) {
  const Tensor* value = ConstantValue(tensor);
  return !value || AllFinite(*value);
}

// A product or a convolution, with what it has absorbed so far, as it takes on `consumer`. Each step returns false if
// it can't be taken, and the nodes that it added are then dropped.
class Fusion {
 public:
  static bool StartsFrom(const Node& node) {
    if (node.def->with_epilogue.empty() || !IsFusedType(node.outputs[0].dtype, node) || !IsChannelsLast(node))
      return false;
    // Only one matrix of weights lets a batch of products count as one tall product.
    const bool is_batch = node.attrs.Find("adj_x");
    if (is_batch && (node.attrs.Get<bool>("adj_x") || node.inputs[1].shape().rank() != 2)) return false;
    const Activation activation = ActivationOf(node);
    return !activation.clamps() && !activation.leaks() && !activation.gates();
  }

  Fusion(PlanGraph& graph, const Node& producer, Node& consumer)
      : graph_(graph), producer_(producer), consumer_(consumer) {
    int next = 2;
    if (producer.attrs.GetOr<int64_t>("scales", 0)) scale_ = producer.inputs[next++];
    if (producer.attrs.GetOr<int64_t>("biases", 0)) bias_ = producer.inputs[next++];
    if (producer.attrs.GetOr<int64_t>("addends", 0)) addend_ = producer.inputs[next++];
  }

  // The sums are the consumer's input `i`.
  bool Absorb(int i) {
    const std::string& op = consumer_.op;
    const auto other = [&] { return consumer_.inputs[1 - i]; };
    if (consumer_.Computes("Add")) return AddBias(PerChannel(other())) || AddAddend(other());
    if (op == "Mul") return IsFiniteIfKnown(other()) && Scale(PerChannel(other()));
    if (op == "AddN") return consumer_.inputs.size() == 2 && SameKnownShape(other()) && AddAddend(other());
    if (i != 0) return false;
    if (consumer_.Computes("BiasAdd")) return IsChannelsLast(consumer_) && AddBias(Vector(other()));
    if (op == "Sub") return AddBias(PerChannel(other()), "Sub");
    if (const std::optional<Activation> activation = ActivationDoneBy(consumer_)) return Activate(*activation);
    if (op == "BatchNormWithGlobalNormalization") {
      const bool scaled = consumer_.attrs.Get<bool>("scale_after_normalization");
      return Normalize(scaled ? 4 : 0, 3, 1, 2, consumer_.attrs.Get<float>("variance_epsilon"));
    }
    return consumer_.Computes("FusedBatchNorm") && !consumer_.attrs.Get<bool>("is_training") &&
           IsChannelsLast(consumer_) && Normalize(1, 2, 3, 4, consumer_.attrs.Get<float>("epsilon"));
  }

  void Commit() const {
    std::vector<Output> inputs = {producer_.inputs[0], producer_.inputs[1]};
    for (const Output part : {scale_, bias_, addend_}) {
      if (part) inputs.push_back(part);
    }
    Attrs attrs = producer_.attrs;
    attrs.Set("scales", scale_ ? 1 : 0).Set("biases", bias_ ? 1 : 0).Set("addends", addend_ ? 1 : 0);
    attrs.Set("activation", NumbersOf(activation_));
    PlanGraph::Rewrite(consumer_, producer_.def->with_epilogue, std::move(inputs), std::move(attrs));
    TakeOver(consumer_, producer_);
    consumer_.name = producer_.name;  // It is the product that takes the time, and whose operands may not fit.
  }

 private:
  const PartialShape& shape() const { return producer_.outputs[0].shape; }
  // Of the weights, and the least that the sums have.
  int rank() const { return producer_.def->images.empty() ? 2 : 4; }
  bool SameKnownShape(Output tensor) const { return shape().IsFullyKnown() && tensor.shape() == shape(); }
  Output Compute(std::string_view op, std::vector<Output> inputs) {
    return graph_.Add(consumer_, op, std::move(inputs)).output();
  }

  // `tensor`, if it is sure to have one value for each channel, or a constant scalar spread over them. Otherwise null.
  Output PerChannel(Output tensor) {
    const PartialShape& own = tensor.shape();
    const Dim channels = Channels();
    if (!own.IsFullyKnown() || own.rank() > std::max(rank(), shape().rank()) || !channels.known()) return {};
    if (own.rank() > 0 && own.dim(-1).Is(channels.value()) && own.size().Is(channels.value())) return tensor;
    if (own.rank() > 0 || !ConstantValue(tensor)) return {};
    return Compute("Fill", {graph_.AddConstant(consumer_, Tensor::Of<int64_t>({channels.value()})), tensor});
  }
  Output Vector(Output tensor) { return tensor.shape().rank() == 1 ? PerChannel(tensor) : Output(); }

  // Those of the sums themselves, which an addend may broadcast to more.
  Dim Channels() const {
    const PartialShape& weights = producer_.inputs[1].shape();
    if (weights.rank() != rank()) return {};
    if (producer_.def->with_epilogue == "_DepthwiseConv2dNativeWithEpilogue") return weights.dim(2) * weights.dim(3);
    const bool transposed = producer_.attrs.GetOr("transpose_b", false) || producer_.attrs.GetOr("adj_y", false);
    return weights.dim(transposed ? 0 : -1);
  }

  bool AddBias(Output values, std::string_view op = "Add") {
    if (!values) return false;
    if (bias_) {
      bias_ = Compute(op, {bias_, values});
    } else {
      bias_ = op == "Add" ? values : Compute("Neg", {values});
    }
    return true;
  }

  bool Scale(Output values) {
    if (!values || addend_) return false;
    scale_ = scale_ ? Compute("Mul", {scale_, values}) : values;
    if (bias_) bias_ = Compute("Mul", {bias_, values});
    return true;
  }

  bool AddAddend(Output values) {
    if (addend_ || !values.shape().CouldBe(shape())) return false;
    addend_ = values;
    return true;
  }

  bool Activate(const Activation& activation) {
    activation_ = activation;
    return true;
  }

  // The arguments are the consumer's inputs. There is no `gamma` if it is 0.
  bool Normalize(int gamma, int beta, int mean, int variance, float epsilon) {
    const std::vector<Output>& in = consumer_.inputs;
    const auto fits = [&](Output input) { return Vector(input) && IsFiniteIfKnown(input); };
    if (producer_.outputs[0].dtype != DType::kFloat || shape().rank() != 4 ||
        !std::all_of(in.begin() + 1, in.end(), fits))
      return false;
    if (const Tensor* known = ConstantValue(in[variance])) {
      if (std::ranges::any_of(known->values<float>(), [&](float v) { return v + epsilon <= 0; })) return false;
    }
    Output gain =
        Compute("Rsqrt", {Compute("Add", {in[variance], graph_.AddConstant(consumer_, Tensor::Scalar(epsilon))})});
    if (gamma) gain = Compute("Mul", {gain, in[gamma]});
    return AddBias(in[mean], "Sub") && Scale(gain) && AddBias(in[beta]);
  }

  PlanGraph& graph_;
  const Node& producer_;
  Node& consumer_;
  Output scale_, bias_, addend_;
  Activation activation_;
};

}  // namespace

void FuseEpilogues(PlanGraph& graph) {
  if (!graph.HasProducts()) return;
  const Fusibility fusibility(graph);
  const Frames frames(graph);
  const LoopCycles cycles(graph, frames);
  // Such a product is better done for many iterations at once.
  const auto would_join_a_cycle = [&](const Node& producer, const Node& node) {
    return IsMatMul(producer) && cycles.CanBeStaged(frames.RunsIn(node)) && cycles.IsOnACycle(node) &&
           !cycles.IsOnACycle(producer) && IsWorthBatching(producer.inputs[1].shape());
  };
  graph.ForEach([&](Node& node) {
    const auto is_first_output = [](const Consumers::Use& use) { return use.output <= 0; };
    if (node.inputs.empty() || node.inputs.size() > kMostInputs || node.flow != Flow::kNone ||
        !std::ranges::all_of(fusibility.consumers().Of(node), is_first_output)) {
      return;
    }
    // Of two products that are added, the later takes the earlier as its addend.
    const int later = node.inputs.size() == 2 && node.inputs[1].op().id() > node.inputs[0].op().id();
    for (const int i : {later, 1 - later}) {
      if (i >= std::ssize(node.inputs)) continue;
      const Node& producer = NodeOf(node.inputs[i]);
      if (!Fusion::StartsFrom(producer) || !fusibility.CanAbsorb(node.inputs[i], node)) continue;
      if (would_join_a_cycle(producer, node)) continue;
      if (Fusion fusion(graph, producer, node); fusion.Absorb(i)) return fusion.Commit();
    }
  });
}

}  // namespace sluice::internal
