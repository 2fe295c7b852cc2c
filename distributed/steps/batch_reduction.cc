#include "distributed/steps/batch_reduction.h"

#include <algorithm>

#include "distributed/steps/shared_steps.h"
#include "graph/ir/node.h"

namespace sluice::internal {
namespace {

using enum BatchReduction;

BatchReduction Both(BatchReduction a, BatchReduction b) {
  return std::minmax(a, b) == std::minmax(kMean, kSum) ? kMixed : std::max(a, b);
}

// The batch's axis is one whose size is open. Where none is, it is the first.
bool ReducesTheBatch(const Node& node) {
  const PartialShape &from = node.inputs[0].shape(), &to = node.outputs[0].shape;
  if (to.rank() == 0 || (from.has_rank() && !from.IsFullyKnown())) return to.IsFullyKnown();
  const Tensor* axes = node.inputs[1].constant();
  return !axes || std::ranges::count(axes->ToInts(), 0) > 0;
}

class Judge {
 public:
  Judge(const Graph& graph, const std::vector<Output>& data) : data_(data), kinds_(graph.num_operations(), kNone) {
    for (const Variable& variable : graph.trainable_variables()) kinds_[variable.handle.op().id()] = kMean;
    // The second round carries what comes back round each loop.
    const std::vector<Operation> operations = graph.operations();
    for (int round = 0; round < 2; ++round) {
      for (const Operation op : operations) {
        if (!IsVariable(NodeOf(op))) kinds_[op.id()] = Of(NodeOf(op));
      }
    }
  }

  BatchReduction Of(Output tensor) const {
    if (std::ranges::count(data_, tensor) > 0) return kByExample;
    if (tensor.op().type() == "IdentityN" && NodeOf(tensor).def) return Of(tensor.op().input(tensor.index()));
    return tensor.constant() ? kNone : kinds_[tensor.op().id()];
  }

 private:
  BatchReduction Of(const Node& node) const {
    const std::string& op = node.op;
    if (op == "Placeholder" || op == "PlaceholderV2")
      return data_.empty() && node.def && node.outputs[0].shape.rank() != 0 ? kByExample : kNone;
    if (!node.def || node.inputs.empty() || op == "ZerosLike" || op == "OnesLike") return OfShapeOnly(node);
    const BatchReduction first = Of(node.inputs[0]);
    if (first == kByExample) {
      if (op == "L2Loss" || node.def->reads_only_shapes) return kSum;  // A count is a sum of ones.
      if ((op == "Sum" || op == "Mean") && ReducesTheBatch(node)) return op == "Sum" ? kSum : kMean;
    }
    if (node.flow == Flow::kSwitch || op == "Reshape") return first;
    if (op == "RealDiv" || op == "Div" || op == "DivNoNan") {
      const BatchReduction second = Of(node.inputs[1]);
      if (first == kSum && (second == kSum || second == kMixed)) return kMean;
    }
    BatchReduction all = kNone;
    for (size_t i = op.starts_with("Select") && first != kByExample ? 1 : 0; i < node.inputs.size(); ++i) {
      all = Both(all, Of(node.inputs[i]));
    }
    // A tensor that is as long as the batch has an element for each example.
    const bool fills = op == "Fill" || op == "BroadcastTo" || op == "Tile" || op.starts_with("Random");
    return fills && all >= kSum ? kByExample : all;
  }

  BatchReduction OfShapeOnly(const Node& node) const {
    return node.def && !node.inputs.empty() && Of(node.inputs[0]) == kByExample ? kByExample : kNone;
  }

  const std::vector<Output>& data_;
  std::vector<BatchReduction> kinds_;
};

}  // namespace

std::vector<BatchReduction> BatchReductionsOf(const std::vector<Output>& tensors, const std::vector<Output>& data) {
  if (tensors.empty()) return {};
  const Judge judge(*NodeOf(tensors[0]).graph, data);
  std::vector<BatchReduction> kinds(tensors.size());
  std::ranges::transform(tensors, kinds.begin(), [&](Output tensor) { return judge.Of(tensor); });
  return kinds;
}

bool SumsExamples(Output loss, const std::vector<Output>& data, std::string_view remedy) {
  const BatchReduction kind = BatchReductionsOf({loss}, data)[0];
  if (kind == kMixed) {
    throw InvalidArgument("the loss '", loss.name(),
                          "' joins a sum over the examples to a mean or to a penalty on the ",
                          "weights, so neither the sum nor the mean of the ranks' gradients is the batch's; ", remedy);
  }
  // Backpropagation starts from the sum of a loss's elements.
  return kind == kSum || (kind == kByExample && loss.shape().rank() != 0);
}

Operation SharedStep(const Scope& s, const std::vector<Operation>& updates, bool sums,
                     const std::vector<Output>& data) {
  Attrs attrs = {{kSharedStep, sums ? "sum" : "mean"}};
  std::vector<std::string> names;
  names.reserve(data.size());
  for (const Output input : data) names.push_back(input.index() ? input.name() : input.op().name());
  if (!names.empty()) attrs.Set(kSharedData, names);
  return s.After(updates).Add("NoOp", {}, attrs);
}

}  // namespace sluice::internal
