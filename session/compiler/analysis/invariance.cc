#include "session/compiler/analysis/invariance.h"

#include <algorithm>

#include "session/compiler/analysis/buffers.h"

namespace sluice::internal {
namespace {

bool IsPure(const Node& node) {
  return node.def->cpu && !node.def->stateful && !node.inputs.empty() && !node.outputs.empty() &&
         std::ranges::all_of(node.outputs, [](const TensorInfo& output) { return IsPlain(output.dtype); });
}

bool TakesWeights(const Node& node) {
  return !node.def->weights.empty() && !node.outputs.empty() && IsFloating(node.outputs[0].dtype);
}

}  // namespace

bool IsWeightInput(const Node& node, int i) {
  // Where the first input shares a list with the weights, it is still the data.
  const bool is_data = i == 0 && !node.input_arg(0).count_attr.empty();
  return TakesWeights(node) && !is_data && std::ranges::count(node.def->weights, node.input_arg(i).name) > 0;
}

bool HasSmallOutputs(const Node& node) {
  constexpr int64_t kMostElements = 4096;
  return std::ranges::all_of(node.outputs, [](const TensorInfo& output) {
    return IsPlain(output.dtype) && !output.is_ref && output.shape.IsFullyKnown() &&
           output.shape.size().value() <= kMostElements;
  });
}

Invariance::Invariance(const PlanGraph& graph, const Frames& frames)
    : frames_(frames), origins_(graph), facts_(graph.size()), writing_frames_(frames.size()) {
  FindWrites(graph);
  FindWeights(graph);
  for (const auto& node : graph.nodes()) Settle(*node, /*caches_derived_weights=*/true);
  if (DerivedWeightsAreTooLarge(graph)) {
    for (const auto& node : graph.nodes()) Settle(*node, /*caches_derived_weights=*/false);
  }
  FindOnlyPacked(graph);
}

void Invariance::FindWrites(const PlanGraph& graph) {
  for (const auto& node : graph.nodes()) {
    // Whoever asks for gradients is about to change the weights, in this plan or another.
    any_may_change_ |= node->Is(Trait::kGradient);
    if (!node->def->writes_variables) continue;
    for (int frame = frames_.RunsIn(*node); frame >= 0 && !writing_frames_[frame]; frame = frames_.parent(frame)) {
      writing_frames_[frame] = true;
    }
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (!node->input_arg(i).is_ref && node->inputs[i].dtype() != DType::kResource) continue;
      const Node* variable = origins_.VariableOf(node->inputs[i]);
      any_may_change_ |= !variable;
      written_.insert(variable);
    }
  }
}

void Invariance::FindWeights(const PlanGraph& graph) {
  // Small values that follow from small variables alone, such as a normalisation's scales, count as weights too.
  for (const auto& node : graph.nodes()) {
    const auto is_settled = [&](Output input) {
      return IsPreloaded(NodeOf(input)) || facts_[input.op().id()].goes_into_weights;
    };
    const bool derives = node->op == "ReadVariableOp" || node->Computes("Identity") || IsPure(*node);
    facts_[node->id].goes_into_weights = derives && frames_.RunsIn(*node) == 0 && node->control_inputs.empty() &&
                                         HasSmallOutputs(*node) && std::ranges::all_of(node->inputs, is_settled);
  }
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& node = *graph.nodes()[id];
    const auto goes_into_weights = [&](int i) {
      if (TakesWeights(node)) return IsWeightInput(node, i);
      return facts_[id].goes_into_weights && (ForwardsInput(node) ? i == 0 : IsPure(node));
    };
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (goes_into_weights(i)) facts_[node.inputs[i].op().id()].goes_into_weights = true;
    }
  }
}

void Invariance::FindOnlyPacked(const PlanGraph& graph) {
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& node = *graph.nodes()[id];
    facts_[id].only_packed &= facts_[id].run_invariant;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      facts_[node.inputs[i].op().id()].only_packed &= node.def->reads_only_shapes || InputIsOnlyPacked(node, i);
    }
  }
}

bool Invariance::InputIsOnlyPacked(const Node& node, int i) const {
  if (!IsOnCpu(node) || !InputIsRunInvariant(node, i)) return false;
  if (ForwardsInput(node) || node.op == "Reshape") return i == 0 && IsOnlyPacked(node);
  const Kernel* kernel = IsWeightInput(node, i) ? node.def->cpu.Find(node) : nullptr;
  return kernel && kernel->prepare();
}

bool Invariance::IsOnlyRead(Output handle) const {
  const Node* variable = origins_.VariableOf(handle);
  return variable && !any_may_change_ && !written_.contains(variable);
}

bool Invariance::InputIsRunInvariant(const Node& node, int i) const {
  const Output input = node.inputs[i];
  if (!InfoOf(input).is_ref) return IsRunInvariant(NodeOf(input));
  return frames_.RunsIn(node) == 0 && !node.input_arg(i).is_ref && IsOnlyRead(input);
}

void Invariance::Settle(const Node& node, bool caches_derived_weights) {
  Facts& facts = facts_[node.id];
  const int frame = frames_.ReadIn(node);
  const bool loop_writes_nothing = frame != 0 && !writing_frames_[frame];
  const auto is_loop_invariant = [&](Output input) { return IsLoopInvariant(input); };
  if (node.op == "Const") {
    facts.loop_invariant = facts.run_invariant = true;
  } else if (node.op == "ReadVariableOp") {
    // Another run may write a variable meanwhile, and a loop may be waiting for just that. Only weights are read once.
    if (!facts.goes_into_weights) return;
    facts.run_invariant = IsOnlyRead(node.inputs[0]);
    facts.loop_invariant = facts.run_invariant || (loop_writes_nothing && origins_.VariableOf(node.inputs[0]));
  } else if (ForwardsInput(node)) {
    facts.run_invariant = facts.goes_into_weights && InputIsRunInvariant(node, 0);
    facts.loop_invariant =
        facts.run_invariant || (node.flow == Flow::kEnter ? loop_writes_nothing : is_loop_invariant(node.inputs[0]));
  } else if (IsPure(node)) {
    facts.loop_invariant = frame != 0 && std::ranges::all_of(node.inputs, is_loop_invariant);
    // What constant folding left undone would take too much memory to cache.
    facts.run_invariant = caches_derived_weights && facts.goes_into_weights && !TakesWeights(node) &&
                          !std::ranges::all_of(node.inputs, ConstantValue);
    for (int i = 0; i < std::ssize(node.inputs); ++i) facts.run_invariant &= InputIsRunInvariant(node, i);
  }
}

// Normalising or quantising a weight takes a few steps, each of which is cached. Far more than that would multiply the
// memory that the model takes.
bool Invariance::DerivedWeightsAreTooLarge(const PlanGraph& graph) const {
  constexpr double kMostCopies = 8;
  double sources = 0, derived = 0;
  for (const auto& node : graph.nodes()) {
    if (IsVariable(*node)) {
      sources += NominalBytes(node->attrs.Get<DType>("dtype"), node->attrs.Get<PartialShape>("shape"), 1);
    } else if (node->op == "Const" || (IsRunInvariant(*node) && IsPure(*node) && !node->def->view)) {
      double& total = node->op == "Const" ? sources : derived;
      for (const TensorInfo& output : node->outputs) total += NominalBytes(output.dtype, output.shape, 1);
    }
  }
  return derived > kMostCopies * sources + kSpareBytes;
}

}  // namespace sluice::internal
