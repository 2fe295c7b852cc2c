#include "session/compiler/analysis/symbolic_sizes.h"

#include <algorithm>

#include "graph/schema/call.h"
#include "graph/schema/infer.h"

namespace sluice::internal {
namespace {

// Symbols survive a cast to int32, and lie far from the small negative numbers that shapes and axes hold.
constexpr int64_t kFirstSymbol = kUnknownInt + 1, kLastSymbol = INT32_MIN / 2;
// Two large stand-ins still multiply without overflow. An op that compares a size with a larger number isn't probed.
constexpr int64_t kSmallStandIn = 2, kLargeStandIn = (1 << 24) + 1;
// Longer vectors are data, and not shapes.
constexpr int64_t kLongestValue = 16;

bool IsSymbol(int64_t size) { return size >= kFirstSymbol && size <= kLastSymbol; }
bool IsIndexType(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

bool CanHoldSymbols(const TensorInfo& info) {
  return IsIndexType(info.dtype) && !info.is_ref && info.shape.IsFullyKnown() && info.shape.rank() <= 1 &&
         info.shape.size().value() <= kLongestValue;
}

bool HasLargeNumbers(const TensorInfo& info) {
  if (!info.value || !IsIndexType(info.dtype) || info.value.size() > kLongestValue) return false;
  const auto is_large = [](int64_t n) { return n != kUnknownInt && (n >= kLargeStandIn || n <= -kLargeStandIn); };
  return std::ranges::any_of(info.value.ToInts(), is_large);
}

Tensor TensorOf(const TensorInfo& info, const Dims& elements) {
  return Tensor::OfInts(info.dtype, elements).Reshaped(info.shape.ToShape());
}

}  // namespace

SymbolicSizes::SymbolicSizes(const PlanGraph& graph) : first_tensors_(graph.size()), next_symbol_(kFirstSymbol) {
  for (const auto& node : graph.nodes()) {
    first_tensors_[node->id] = static_cast<int>(facts_.size());
    facts_.resize(facts_.size() + node->outputs.size());
    const std::span<Facts> outputs = std::span(facts_).last(node->outputs.size());
    InferShapes(*node, outputs);
    InferValues(*node, outputs);
  }
}

std::optional<Dims> SymbolicSizes::ValueOf(Output tensor) const {
  const std::optional<Dims>& value = FactsOf(tensor).value;
  return value && std::ranges::count(*value, kUnknownInt) == 0 ? value : std::nullopt;
}

// The node's outputs, were each of `symbols` the next number from `first_stand_in`. None if they don't fit the op.
std::vector<TensorInfo> SymbolicSizes::Probe(const Node& node, const Dims& symbols, int64_t first_stand_in,
                                             StandIns where) const {
  const auto with_stand_ins = [&](Dims sizes) {
    for (int64_t& size : sizes) {
      if (IsSymbol(size)) size = first_stand_in + (std::ranges::find(symbols, size) - symbols.begin());
    }
    return sizes;
  };
  std::vector<TensorInfo> inputs, outputs;
  for (const Output input : node.inputs) {
    TensorInfo& info = inputs.emplace_back(InfoOf(input));
    const Facts& facts = FactsOf(input);
    if (facts.shape && where == StandIns::kEverywhere) info.shape = with_stand_ins(*facts.shape);
    if (!facts.value) continue;
    info.value = TensorOf(info, with_stand_ins(*facts.value));
    info.value_is_partial = std::ranges::count(*facts.value, kUnknownInt) > 0;
  }
  std::vector<const TensorInfo*> pointers;
  for (const TensorInfo& info : inputs) pointers.push_back(&info);
  for (const TensorInfo& info : node.outputs) outputs.push_back({.dtype = info.dtype, .is_ref = info.is_ref});
  try {
    ShapeContext context(node, pointers, outputs);
    node.def->shape(context);
  } catch (const Error&) {
    return {};
  }
  return outputs;
}

// Of tensors that must have one shape. Taking the oldest lets sizes that are known to be equal downstream meet in it.
std::optional<int64_t> SymbolicSizes::OldestSymbol(std::span<const Output> tensors, int rank, int axis) const {
  std::optional<int64_t> oldest;
  for (const Output tensor : tensors) {
    const std::optional<Dims>& sizes = ShapeOf(tensor);
    if (sizes && sizes->size() == rank) oldest = std::min(oldest.value_or(0), (*sizes)[axis]);
  }
  return oldest && IsSymbol(*oldest) ? oldest : std::nullopt;
}

void SymbolicSizes::InferShapes(const Node& node, std::span<Facts> outputs) {
  // A reference's shape may change under it, and a Merge or an Exit has that of another branch or iteration.
  const auto is_plain = [](Output input) {
    return !InfoOf(input).is_ref && !HasLargeNumbers(InfoOf(input)) && !IsBackEdge(input);
  };
  const bool follows_inputs = node.def->shape && node.flow != Flow::kMerge && node.flow != Flow::kExit &&
                              std::ranges::all_of(node.inputs, is_plain);
  const auto is_open = [](const TensorInfo& info) { return info.shape.has_rank() && !info.shape.IsFullyKnown(); };
  Dims symbols;
  if (follows_inputs && std::ranges::any_of(node.outputs, is_open)) {
    for (const Output input : node.inputs) {
      for (const Dims& sizes : {FactsOf(input).shape.value_or(Dims()), FactsOf(input).value.value_or(Dims())}) {
        for (const int64_t size : sizes) {
          if (IsSymbol(size) && std::ranges::count(symbols, size) == 0) symbols.push_back(size);
        }
      }
    }
  }
  std::vector<TensorInfo> small, large;
  // The stand-ins don't fit a Reshape whose input has the product of two of them for a size.
  for (const StandIns where : {StandIns::kEverywhere, StandIns::kInValues}) {
    if (symbols.empty() || !large.empty()) break;
    small = Probe(node, symbols, kSmallStandIn, where);
    if (!small.empty()) large = Probe(node, symbols, kLargeStandIn, where);
  }

  const auto symbol_for = [&](size_t output, int axis) {
    const int rank = node.outputs[output].shape.rank();
    if (follows_inputs && node.def->shape == SameShape) {
      if (const std::optional<int64_t> oldest = OldestSymbol(node.inputs, rank, axis)) return *oldest;
    }
    if (!large.empty() && small[output].shape.rank() == rank && large[output].shape.rank() == rank) {
      const int64_t place = small[output].shape.dim(axis).value() - kSmallStandIn;
      if (place >= 0 && place < symbols.size() && large[output].shape.dim(axis).Is(kLargeStandIn + place))
        return symbols[place];
    }
    return next_symbol_++;
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = node.outputs[i];
    if (!info.shape.has_rank() || (info.is_ref && !info.shape.IsFullyKnown())) continue;
    Dims& sizes = outputs[i].shape.emplace(info.shape.dims());
    for (int axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] < 0) sizes[axis] = symbol_for(i, axis);
    }
  }
}

void SymbolicSizes::InferValues(const Node& node, std::span<Facts> outputs) const {
  if (outputs.empty() || !std::ranges::all_of(node.outputs, CanHoldSymbols)) return;
  if (node.op == "Shape" || node.op == "ShapeN") {
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].value = ShapeOf(node.inputs[i]);
    return;
  }
  if (node.op == "Identity" || node.flow == Flow::kSwitch || EntersInvariant(node)) {
    for (Facts& output : outputs) output.value = FactsOf(node.inputs[0]).value;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = node.outputs[i];
    if (!outputs[i].value && info.value && !HasLargeNumbers(info)) outputs[i].value = info.value.ToInts();
  }
  if (!node.def->moves_values || node.def->stateful || !node.def->cpu) return;

  // The op's own kernel moves the symbols as it would any numbers.
  std::vector<Tensor> inputs;
  bool has_symbols = false;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const TensorInfo& info = InfoOf(node.inputs[i]);
    if (!CanHoldSymbols(info)) return;
    const Dims value = FactsOf(node.inputs[i]).value.value_or(Dims(info.shape.size().value(), kUnknownInt));
    const bool is_moved = node.inputs.size() == 1 || node.input_arg(i).type_attr == node.def->outputs[0].type_attr;
    const bool has_own_symbols = std::ranges::any_of(value, [](int64_t n) { return IsSymbol(n); });
    if (!is_moved && (has_own_symbols || std::ranges::count(value, kUnknownInt) > 0)) return;
    has_symbols |= has_own_symbols;
    inputs.push_back(TensorOf(info, value));
  }
  if (!has_symbols) return;
  try {
    const std::vector<Tensor> moved = EvaluateNode(node, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].value = moved[i].ToInts();
  } catch (const Error&) {
    return;  // The node may never run, and if it does, it fails then.
  }
}

}  // namespace sluice::internal
