#include "session/compiler/analysis/steadiness.h"

#include <algorithm>

#include "graph/schema/run_context.h"

namespace sluice::internal {
namespace {

bool IsPure(const Node& node) {
  return node.def->cpu && !node.def->stateful && !node.inputs.empty() && !node.outputs.empty() && IsOnCpu(node) &&
         std::ranges::all_of(node.outputs, [](const TensorInfo& output) { return IsPlain(output.dtype); });
}

bool IsGradient(const Node& node) { return node.op.ends_with("Grad") || node.op.ends_with("BackpropFilter"); }

}  // namespace

bool PassesOn(const Node& node) {
  return node.op == "Identity" || node.op == "RefIdentity" || node.flow == Flow::kSwitch ||
         (node.flow == Flow::kEnter && node.attrs.Get<bool>("is_constant"));
}

Steadiness::Steadiness(const PlanGraph& graph, const Frames& frames)
    : frames_(frames), facts_(graph.size()), writing_frames_(frames.size()) {
  FindWrites(graph);
  FindWeights(graph);
  for (const auto& node : graph.nodes()) Settle(*node);
}

bool Steadiness::TakesWeights(const Node& node) {
  static constexpr std::string_view kOps[] = {"MatMul",
                                              "_MatMulWithEpilogue",
                                              "BatchMatMul",
                                              "BatchMatMulV2",
                                              "BatchMatMulV3",
                                              "Einsum",
                                              "BlockLSTM",
                                              "BlockLSTMV2",
                                              "LSTMBlockCell",
                                              "GRUBlockCell",
                                              "_Conv2DIntoChannels",
                                              "Conv2D",
                                              "_Conv2DWithEpilogue",
                                              "DepthwiseConv2dNative",
                                              "_DepthwiseConv2dNativeWithEpilogue",
                                              "_DepthwiseChain"};
  return std::ranges::count(kOps, node.op) > 0 && node.outputs[0].dtype == DType::kFloat && IsOnCpu(node);
}

void Steadiness::FindWrites(const PlanGraph& graph) {
  for (const auto& node : graph.nodes()) {
    if (IsVariable(*node)) facts_[node->id].variable = node.get();
    if (PassesOn(*node)) facts_[node->id].variable = facts_[node->inputs[0].op().id()].variable;
    // Whoever asks for gradients is about to change the weights, in this plan or another.
    any_may_change_ |= IsGradient(*node);
    if (!node->def->writes_variables) continue;
    for (int frame = frames_.RunsIn(*node); frame >= 0; frame = frames_.parent(frame)) {
      if (writing_frames_[frame]) break;
      writing_frames_[frame] = true;
    }
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (!node->input_arg(i).is_ref && node->inputs[i].dtype() != DType::kResource) continue;
      const Node* variable = facts_[node->inputs[i].op().id()].variable;
      any_may_change_ |= !variable;
      if (variable) written_.insert(ResourceName(*variable));
    }
  }
}

void Steadiness::FindWeights(const PlanGraph& graph) {
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& node = *graph.nodes()[id];
    std::span<const Output> inputs = node.inputs;
    if (TakesWeights(node)) {
      inputs = inputs.subspan(1);
    } else if (facts_[id].goes_into_weights && PassesOn(node)) {
      inputs = inputs.first(1);
    } else if (!facts_[id].goes_into_weights || !IsPure(node)) {
      continue;
    }
    for (const Output input : inputs) facts_[input.op().id()].goes_into_weights = true;
  }
}

bool Steadiness::IsOnlyRead(Output handle) const {
  const Node* variable = facts_[handle.op().id()].variable;
  return variable && !any_may_change_ && IsOnCpu(*variable) && !written_.contains(ResourceName(*variable));
}

bool Steadiness::InputLasts(const Node& node, int i) const {
  const Output input = node.inputs[i];
  if (!InfoOf(input).is_ref) return Lasts(NodeOf(input));
  return frames_.RunsIn(node) == 0 && !node.input_arg(i).is_ref && IsOnlyRead(input);
}

void Steadiness::Settle(const Node& node) {
  Facts& facts = facts_[node.id];
  const int frame = frames_.ReadIn(node);
  const bool undisturbed = frame != 0 && !WritesVariables(frame);
  // Another run may write a variable meanwhile, and a loop may be waiting for just that. Only weights are read once.
  const auto is_invariant = [&](Output input) { return IsInvariant(NodeOf(input)) && !InfoOf(input).is_ref; };
  if (node.op == "Const") {
    facts.invariant = facts.lasts = true;
  } else if (node.op == "ReadVariableOp") {
    if (!facts.goes_into_weights || !IsOnCpu(node)) return;
    facts.lasts = IsOnlyRead(node.inputs[0]);
    facts.invariant = facts.lasts || (undisturbed && facts_[node.inputs[0].op().id()].variable);
  } else if (PassesOn(node)) {
    facts.lasts = facts.goes_into_weights && InputLasts(node, 0);
    facts.invariant = facts.lasts || (node.flow == Flow::kEnter ? undisturbed : is_invariant(node.inputs[0]));
  } else if (IsPure(node)) {
    facts.invariant = frame != 0 && std::ranges::all_of(node.inputs, is_invariant);
    // What constant folding left undone would take too much memory to keep.
    facts.lasts = facts.goes_into_weights && !TakesWeights(node) && !std::ranges::all_of(node.inputs, ConstantValue);
    for (int i = 0; i < std::ssize(node.inputs); ++i) facts.lasts = facts.lasts && InputLasts(node, i);
  }
}

}  // namespace sluice::internal
