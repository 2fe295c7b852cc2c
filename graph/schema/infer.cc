#include "graph/schema/infer.h"

#include <algorithm>

#include "graph/schema/call.h"

namespace sluice::internal {
namespace {

// Shapes, axes and paddings are this small. Larger constants wait for the optimiser.
constexpr int64_t kLargestInferredValue = 256;

bool IsSmall(const PartialShape& shape) {
  return shape.IsFullyKnown() &&
         std::ranges::all_of(shape.dims(), [](int64_t n) { return n <= kLargestInferredValue; }) && shape.rank() <= 2 &&
         shape.size().value() <= kLargestInferredValue;
}

bool IsIndexType(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// Whether unknown elements of input `i` would only be copied to the outputs.
bool IsOnlyMoved(const Node& node, int i) {
  if (!node.def->moves_values || !IsIndexType(node.outputs[0].dtype) || !IsIndexType(InfoOf(node.inputs[i]).dtype)) {
    return false;
  }
  return node.inputs.size() == 1 || node.input_arg(i).type_attr == node.def->outputs[0].type_attr;
}

bool HasUnknowns(const Tensor& value) {
  const Dims ints = value.ToInts();
  return std::ranges::find(ints, kUnknownInt) != ints.end();
}

// Runs the kernel itself on small known inputs, so that no op needs a second implementation for shape inference.
void InferValues(Node& node) {
  if (node.def->stateful || !node.def->cpu || node.inputs.empty() || node.outputs.empty()) return;
  const auto worth_knowing = [](const TensorInfo& out) {
    return !out.value && !out.is_ref && IsPlain(out.dtype) && IsSmall(out.shape);
  };
  if (!std::ranges::all_of(node.outputs, worth_knowing)) return;

  std::vector<Tensor> values;
  bool partial = false, any_known = false;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const TensorInfo& input = InfoOf(node.inputs[i]);
    if (input.is_ref || !IsSmall(input.shape)) return;
    const bool known = input.value && !input.value_is_partial, moved = IsOnlyMoved(node, i);
    if (!known && !moved) return;
    partial |= !known;
    any_known |= input.value && moved;
    const Shape shape = input.shape.ToShape();
    values.push_back(input.value ? input.value
                                 : Tensor::OfInts(input.dtype, Dims(shape.size(), kUnknownInt)).Reshaped(shape));
  }
  if (partial && !any_known) return;
  try {
    values = EvaluateNode(node, std::move(values));
  } catch (const Error&) {
    return;  // The node may never run, and if it does, it fails then.
  }
  for (size_t i = 0; i < values.size(); ++i) {
    node.outputs[i].value_is_partial = partial && HasUnknowns(values[i]);
    node.outputs[i].value = std::move(values[i]);
  }
}

void ForgetShapes(Node& node) {
  for (TensorInfo& out : node.outputs) out = {.dtype = out.dtype, .is_ref = out.is_ref};
}

void InferOrLeaveUnknown(Node& node) {
  try {
    if (node.def) InferOutputs(node);
  } catch (const Error&) {
    return;  // Raised again if the node runs.
  }
}

// Widens a loop variable's shape to cover its back edges. Returns whether it changed.
bool Widen(Node& merge, bool give_up) {
  PartialShape shape = give_up ? PartialShape::Unknown() : merge.outputs[0].shape;
  for (const Output input : merge.inputs) shape = shape.Relax(InfoOf(input).shape);
  return std::exchange(merge.outputs[0].shape, shape) != shape;
}

bool IsLoopVariable(const Node& node) {
  return node.flow == Flow::kMerge && std::ranges::any_of(node.inputs, IsBackEdge);
}

}  // namespace

void InferOutputs(Node& node) {
  ForgetShapes(node);
  // A back edge isn't known yet, so a Merge starts from its other inputs.
  std::vector<const TensorInfo*> inputs;
  for (const Output input : node.inputs) {
    if (input && !(node.flow == Flow::kMerge && IsBackEdge(input))) inputs.push_back(&InfoOf(input));
  }
  try {
    ShapeContext context(node, inputs, node.outputs);
    if (node.def->shape) node.def->shape(context);
    InferValues(node);
  } catch (const Error&) {
    ForgetShapes(node);
    throw;
  }
}

void InferAll(std::span<Node* const> nodes) {
  constexpr int kPatientPasses = 6;  // A long chain of loops might otherwise take a pass each.
  for (Node* node : nodes) InferOrLeaveUnknown(*node);
  for (int pass = 0;; ++pass) {
    auto first_changed = nodes.end();
    for (auto node = nodes.begin(); node != nodes.end(); ++node) {
      if (IsLoopVariable(**node) && Widen(**node, pass >= kPatientPasses))
        first_changed = std::min(first_changed, node);
    }
    if (first_changed == nodes.end()) return;
    for (Node* node : std::span(first_changed, nodes.end())) {
      const PartialShape widened = IsLoopVariable(*node) ? node->outputs[0].shape : PartialShape();
      InferOrLeaveUnknown(*node);
      if (IsLoopVariable(*node)) node->outputs[0].shape = node->outputs[0].shape.Relax(widened);
    }
  }
}

}  // namespace sluice::internal
