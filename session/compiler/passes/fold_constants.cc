#include <algorithm>

#include "graph/schema/call.h"
#include "graph/schema/infer.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A plan keeps its constants, so a large Fill or Tile is better made when it is needed.
constexpr double kLargestGrowth = 256 << 10;

bool IsKnown(const TensorInfo& info) { return info.value && !info.value_is_partial; }

std::vector<Tensor> Evaluate(const Node& node) {
  std::vector<Tensor> inputs;
  double budget = kLargestGrowth;
  for (const Output input : node.inputs) {
    if (!ConstantValue(input)) return {};
    budget += static_cast<double>(inputs.emplace_back(*ConstantValue(input)).byte_size());
  }
  for (const TensorInfo& output : node.outputs) {
    if (!output.shape.IsFullyKnown() || StorageType(output.dtype) == DType::kResource) return {};
    auto bytes = static_cast<double>(SizeOf(output.dtype));
    for (const int64_t size : output.shape.dims()) bytes *= static_cast<double>(size);
    budget -= bytes;
  }
  try {
    if (budget >= 0) return EvaluateNode(node, std::move(inputs));
  } catch (const Error&) {
    return {};  // The node may never run, and if it does, it fails then.
  }
  return {};
}

std::vector<Tensor> ValuesOf(const Node& node) {
  if (!std::ranges::all_of(node.outputs, IsKnown)) return Evaluate(node);
  std::vector<Tensor> values;
  values.reserve(node.outputs.size());
  for (const TensorInfo& output : node.outputs) values.push_back(output.value);
  return values;
}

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

}  // namespace

void FoldConstants(PlanGraph& graph) {
  graph.ForEach([&](Node& node) {
    if (node.def->stateful || !node.def->cpu || node.inputs.empty() || node.outputs.empty()) return;
    if (node.op == "Identity" && !ConstantValue(node.inputs[0])) return;
    // Inference stops at values that are large, so a folded input may tell it more.
    const auto shape_is_known = [](const TensorInfo& output) { return output.shape.IsFullyKnown(); };
    if (!std::ranges::all_of(node.outputs, shape_is_known) && std::ranges::any_of(node.inputs, ConstantValue)) {
      Node* const one = &node;
      InferAll({&one, 1});
    }
    const std::vector<Tensor> values = ValuesOf(node);
    if (values.empty()) return;
    const std::vector<Operation> conditions = Conditions(graph, node);
    for (int i = 0; i < std::ssize(values); ++i) {
      const Output constant = graph.AddConstant(node, values[i]);
      PlanGraph::Mutable(constant).control_inputs = conditions;
      graph.Replace(node.output(i), constant);
      graph.ReplaceControl(node, constant);
    }
  });
}

}  // namespace sluice::internal
