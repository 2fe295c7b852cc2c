// Computes what follows from constants and known shapes, while the plan is made.
//
// A plan holds its constants for good, so folding must not multiply them. Each constant may pay with its own size,
// once, for what is computed from it, and beyond that there is a small allowance for the whole graph. Sizes count
// elements as floats, so weights that are stored as float16 or int8 are widened once, here.
#include <algorithm>

#include "graph/schema/call.h"
#include "graph/schema/infer.h"
#include "session/compiler/analysis/buffers.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A larger Fill or Tile is better made when it is needed.
constexpr double kLargestGrowth = 256 << 10;
// A constant this small takes about as much memory as the node that it replaces.
constexpr double kNegligibleBytes = 1 << 10;

double BytesAsFloats(const PartialShape& shape) { return NominalBytes(DType::kFloat, shape, 1); }

bool IsKnown(const TensorInfo& info) { return info.value && !info.value_is_partial; }
bool HasKnownShape(const TensorInfo& info) { return info.shape.IsFullyKnown(); }

// The control inputs that make a constant run, and be dead, just when `node` would.
std::vector<Operation> Conditions(PlanGraph& graph, const Node& node) {
  std::vector<Operation> conditions = node.control_inputs;
  for (const Output input : node.inputs) {
    const Node& source = NodeOf(input);
    if (source.op == "Const") {
      conditions.insert(conditions.end(), source.control_inputs.begin(), source.control_inputs.end());
    } else {
      conditions.emplace_back(source.flow == Flow::kSwitch ? &graph.Add(source, "Identity", {input}) : &source);
    }
  }
  std::ranges::sort(conditions, {}, &Operation::node);
  conditions.erase(std::ranges::unique(conditions).begin(), conditions.end());
  return conditions;
}

class Folder {
 public:
  explicit Folder(PlanGraph& graph) : graph_(graph) {}

  void Visit(Node& node) {
    if (node.def->stateful || !node.def->cpu || node.inputs.empty() || node.outputs.empty()) return;
    if (node.op == "Identity" && !ConstantValue(node.inputs[0])) return;
    // Inference stops at values that are large, so a folded input may tell it more.
    if (!std::ranges::all_of(node.outputs, HasKnownShape) && std::ranges::any_of(node.inputs, ConstantValue)) {
      Node* const one = &node;
      InferAll({&one, 1});
    }
    const std::vector<Tensor> values = ValuesOf(node);
    if (values.empty()) return;
    if (!consumers_) consumers_.emplace(graph_.nodes());  // Nothing has changed before the first fold.
    const std::vector<Operation> conditions = Conditions(graph_, node);
    for (int i = 0; i < std::ssize(values); ++i) {
      const Output constant = graph_.AddConstant(node, values[i]);
      PlanGraph::Mutable(constant).control_inputs = conditions;
      graph_.Replace(node.output(i), constant);
      graph_.ReplaceControl(node, constant);
      const auto needs_it = [&](const Consumers::Use& use) { return use.output == i || use.is_control(); };
      uses_left_[&NodeOf(constant)] = std::ranges::count_if(consumers_->Of(node), needs_it);
    }
    for (const Output input : node.inputs) FreeIfSpent(input);
  }

 private:
  std::vector<Tensor> ValuesOf(const Node& node) {
    if (!std::ranges::all_of(node.outputs, IsKnown)) return Evaluate(node);
    std::vector<Tensor> values;
    values.reserve(node.outputs.size());
    for (const TensorInfo& output : node.outputs) values.push_back(output.value);
    return values;
  }

  std::vector<Tensor> Evaluate(const Node& node) {
    if (!std::ranges::all_of(node.inputs, ConstantValue)) return {};
    std::vector<Tensor> inputs;
    double input_bytes = 0, output_bytes = 0;
    for (const Output input : node.inputs)
      input_bytes += BytesAsFloats(inputs.emplace_back(*ConstantValue(input)).shape());
    for (const TensorInfo& output : node.outputs) {
      if (!HasKnownShape(output) || StorageType(output.dtype) == DType::kResource) return {};
      output_bytes += BytesAsFloats(output.shape);
    }
    // Whether the outputs are views shows only afterwards.
    if (output_bytes > input_bytes + kLargestGrowth || (!node.def->view && !Pay(node, output_bytes))) return {};
    std::vector<Tensor> outputs;
    try {
      outputs = EvaluateNode(node, inputs);
    } catch (const Error&) {
      return {};  // The node may never run, and if it does, it fails then.
    }
    const auto is_view = [&](const Tensor& output) {
      return std::ranges::count(inputs, TensorAccess::buffer(output), TensorAccess::buffer) > 0;
    };
    if (node.def->view && !std::ranges::all_of(outputs, is_view) && !Pay(node, output_bytes)) return {};
    return outputs;
  }

  // Returns whether the node's inputs and the allowance covered `bytes`.
  bool Pay(const Node& node, double bytes) {
    if (bytes <= kNegligibleBytes) return true;
    const auto credit_of = [&](Output input) -> double& {
      return credits_.try_emplace(&NodeOf(input), BytesAsFloats(input.shape())).first->second;
    };
    double available = allowance_;
    for (const Output input : node.inputs) available += credit_of(input);
    if (bytes > available) return false;
    for (const Output input : node.inputs) {
      const double paid = std::min(bytes, credit_of(input));
      credit_of(input) -= paid;
      bytes -= paid;
    }
    allowance_ = std::max(0.0, allowance_ - bytes);
    return true;
  }

  // A long chain would otherwise hold every value along it until the pass ends.
  void FreeIfSpent(Output input) {
    const auto found = uses_left_.find(&NodeOf(input));
    if (found == uses_left_.end() || --found->second > 0) return;
    Node& constant = PlanGraph::Mutable(input);
    constant.attrs.Set("value", Tensor::Zeros(input.dtype(), {0}));
    constant.outputs[0].value = {};
  }

  PlanGraph& graph_;
  std::optional<Consumers> consumers_;
  std::unordered_map<const Node*, int64_t> uses_left_;  // Of the constants that this pass has made.
  std::unordered_map<const Node*, double> credits_;
  double allowance_ = kSpareBytes / 4.0;  // The pass runs several times.
};

}  // namespace

void FoldConstants(PlanGraph& graph) {
  Folder folder(graph);
  graph.ForEach([&](Node& node) { folder.Visit(node); });
}

}  // namespace sluice::internal
