#include "session/compiler/analysis/traced_int.h"

#include <numeric>

#include "graph/schema/call.h"

namespace sluice::internal {
namespace {

constexpr int64_t kMostElements = 64, kMostSteps = 16;

bool IsSmall(Output tensor) {
  return IsInteger(tensor.dtype()) && tensor.shape().IsFullyKnown() && tensor.shape().size().value() <= kMostElements;
}

// The op's own kernel shows where the element came from, when it is given the places of its inputs' elements.
std::optional<TracedInt> BeforeMoving(const TracedInt& traced) {
  const Node& node = NodeOf(traced.source);
  if (!node.def->moves_values || node.op == "Cast") return std::nullopt;
  std::vector<Tensor> inputs;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Output input = node.inputs[i];
    const bool is_moved = node.input_arg(i).type_attr == node.def->outputs[0].type_attr;
    if (!IsSmall(input) || (!is_moved && !ConstantValue(input))) return std::nullopt;
    Dims places(input.shape().size().value());
    std::iota(places.begin(), places.end(), 1 + i * kMostElements);
    inputs.push_back(is_moved ? Tensor::OfInts(input.dtype(), places).Reshaped(input.shape().ToShape())
                              : *ConstantValue(input));
  }
  try {
    const int64_t place = EvaluateNode(node, std::move(inputs))[traced.source.index()].ToInts()[traced.index] - 1;
    if (place < 0) return std::nullopt;  // A gap that the op filled.
    return TracedInt{node.inputs[place / kMostElements], place % kMostElements, traced.offset};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<TracedInt> BeforeAdding(const TracedInt& traced) {
  const Node& node = NodeOf(traced.source);
  for (int i = 0; i < 2 && node.Computes("Add"); ++i) {
    const Tensor* term = ConstantValue(node.inputs[i]);
    const PartialShape& shape = traced.source.shape();
    if (!term || node.inputs[1 - i].shape() != shape || (term->size() != 1 && !shape.CouldBe(term->shape()))) continue;
    return TracedInt{node.inputs[1 - i], traced.index,
                     traced.offset + term->ToInts()[term->size() == 1 ? 0 : traced.index]};
  }
  return std::nullopt;
}

}  // namespace

TracedInt Trace(Output tensor, int64_t index) {
  TracedInt traced{tensor, index};
  for (int step = 0; step < kMostSteps && IsSmall(traced.source) && traced.source.dtype() == DType::kInt32; ++step) {
    if (const Tensor* value = ConstantValue(traced.source))
      return {.offset = traced.offset + value->ToInts()[traced.index]};
    std::optional<TracedInt> earlier = BeforeAdding(traced);
    if (!earlier) earlier = BeforeMoving(traced);
    if (!earlier) break;
    traced = *earlier;
  }
  return traced;
}

}  // namespace sluice::internal
