#include "session/compiler/analysis/symbolic_sizes.h"

#include <algorithm>
#include <ranges>

#include "graph/schema/call.h"
#include "graph/schema/infer.h"

namespace sluice::internal {
namespace {

// Its square doesn't overflow. An op that compares a size with a larger number isn't probed.
constexpr int64_t kLargeStandIn = (1 << 24) + 1;
// Longer vectors are data, and not shapes.
constexpr int64_t kLongestValue = 16;
// So that a join of many tensors doesn't cost its square.
constexpr int kMostSymbolsProbed = 8;
// Each round finds the loop variables whose sizes change because those of the last round do.
constexpr int kTrustingRounds = 4;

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

bool IsOpen(const TensorInfo& info) { return info.shape.has_rank() && !info.shape.IsFullyKnown(); }

Tensor TensorOf(const TensorInfo& info, const Dims& elements) {
  return Tensor::OfInts(info.dtype, elements).Reshaped(info.shape.ToShape());
}

// What the two agree on.
std::optional<Dims> Common(std::optional<Dims> a, const std::optional<Dims>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (int i = 0; i < a->size(); ++i) {
    if ((*a)[i] != (*b)[i]) (*a)[i] = kUnknownInt;
  }
  return a;
}

}  // namespace

SymbolicSizes::SymbolicSizes(const PlanGraph& graph) : frames_(graph), stores_(graph), first_tensors_(graph.size()) {
  for (int round = 0; round < kTrustingRounds; ++round) {
    Follow(graph, /*trusts_loops=*/true);
    if (!FindChangingSizes(graph)) return;
  }
  Follow(graph, /*trusts_loops=*/false);
}

std::optional<Dims> SymbolicSizes::ValueOf(Output tensor) const {
  const std::optional<Dims>& value = FactsOf(tensor).value;
  return value && std::ranges::count(*value, kUnknownInt) == 0 ? value : std::nullopt;
}

void SymbolicSizes::Follow(const PlanGraph& graph, bool trusts_loops) {
  facts_.clear();
  stored_.clear();
  symbols_ = {};
  for (const auto& node : graph.nodes()) {
    std::vector<Facts> outputs(node->outputs.size());
    if (const std::optional<Facts> same = HandedOn(*node, trusts_loops)) {
      std::fill_n(outputs.begin(), node->flow == Flow::kSwitch ? 2 : 1, *same);
    } else if (const std::optional<Stores::Read> read = stores_.ReadBy(*node)) {
      outputs[read->output] = Stored(*node, *read);
    } else if (const std::optional<Dims> reshaped = Reshaped(*node)) {
      outputs[0].shape = reshaped;
    } else {
      outputs = Probed(*node);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorInfo& info = node->outputs[i];
      const std::optional<Dims> found = std::exchange(outputs[i].shape, std::nullopt);
      if (!CanHoldSymbols(info)) outputs[i].value.reset();
      if (!info.shape.has_rank() || (info.is_ref && !info.shape.IsFullyKnown())) continue;
      Dims& sizes = outputs[i].shape.emplace(info.shape.dims());
      for (int axis = 0; axis < sizes.size(); ++axis) {
        if (sizes[axis] >= 0) continue;
        const bool known = found && found->size() == sizes.size() && (*found)[axis] != kUnknownInt;
        sizes[axis] = known ? (*found)[axis] : symbols_.New(frames_.ReadIn(*node) == 0);
      }
    }
    InferValues(*node, outputs);
    first_tensors_[node->id] = static_cast<int>(facts_.size());
    facts_.insert(facts_.end(), outputs.begin(), outputs.end());
  }
}

// Returns whether it found any more.
bool SymbolicSizes::FindChangingSizes(const PlanGraph& graph) {
  const size_t known = changing_.size();
  for (const auto& node : graph.nodes()) {
    if (node->flow != Flow::kMerge || !ShapeOf(node->output())) continue;
    const Dims& sizes = *ShapeOf(node->output());
    for (const Output input : node->inputs) {
      const std::optional<Dims> common = Common(sizes, ShapeOf(input));
      for (int axis = 0; IsBackEdge(input) && axis < sizes.size(); ++axis) {
        if (!common || (*common)[axis] == kUnknownInt) changing_.emplace(node->id, axis);
      }
    }
  }
  return changing_.size() > known;
}

SymbolicSizes::Facts SymbolicSizes::Lasting(Facts facts) const {
  for (std::optional<Dims>* sizes : {&facts.shape, &facts.value}) {
    if (*sizes) std::ranges::replace_if(**sizes, [&](int64_t size) { return !symbols_.Lasts(size); }, kUnknownInt);
  }
  return facts;
}

std::optional<SymbolicSizes::Facts> SymbolicSizes::HandedOn(const Node& node, bool trusts_loops) const {
  if (node.outputs.empty() || (node.flow == Flow::kNone && node.op != "Identity")) return std::nullopt;
  if (node.flow == Flow::kExit) return Lasting(FactsOf(node.inputs[0]));
  if (node.flow != Flow::kMerge) return FactsOf(node.inputs[0]);
  const bool goes_round = std::ranges::any_of(node.inputs, IsBackEdge);
  if (goes_round && !trusts_loops) return Facts();
  std::optional<Facts> facts;
  for (const Output input : node.inputs) {
    if (!IsBackEdge(input)) facts = {facts ? Common(facts->shape, ShapeOf(input)) : ShapeOf(input)};
  }
  for (int axis = 0; facts && facts->shape && axis < facts->shape->size(); ++axis) {
    if (changing_.contains({node.id, axis})) (*facts->shape)[axis] = kUnknownInt;
  }
  return facts.value_or(Facts());
}

SymbolicSizes::Facts SymbolicSizes::Stored(const Node& reader, const Stores::Read& read) {
  const auto [found, is_new] = stored_.try_emplace(read.writes);
  Facts& common = found->second;
  for (size_t i = 0; is_new && i < read.writes->size(); ++i) {
    const auto [value, by_rows] = (*read.writes)[i];
    Facts element = value.op().id() < reader.id ? Lasting(FactsOf(value)) : Facts();
    const bool has_rows = element.shape && !element.shape->empty();
    if (by_rows) element = has_rows ? Facts{Dims(std::span(*element.shape).subspan(1))} : Facts();
    common = i == 0 ? element : Facts{Common(common.shape, element.shape), Common(common.value, element.value)};
  }
  // An array's element that was never written reads as zeros.
  Facts facts{common.shape, reader.op.starts_with("TensorArray") ? std::nullopt : common.value};
  if (read.by_rows && facts.shape) facts.shape->insert(0, kUnknownInt);
  return facts;
}

// A size of -1 is what the others leave. If a symbol among them is 0, and the quotient is too, it is 1 instead, but
// then every tensor concerned is empty.
std::optional<Dims> SymbolicSizes::Reshaped(const Node& node) {
  if (node.op != "Reshape") return std::nullopt;
  std::optional<Dims> sizes = PartialValueOf(node.inputs[1]);
  if (!sizes) return std::nullopt;
  const auto is_open = [](int64_t size) { return size < 0 && !Symbols::Is(size); };
  Dims others;
  for (const int64_t size : *sizes) {
    if (!is_open(size)) others.push_back(size);
  }
  const std::optional<Dims>& input = ShapeOf(node.inputs[0]);
  const std::optional<int64_t> rest = input && others.size() + 1 == sizes->size() && std::ranges::count(*sizes, -1) == 1
                                          ? symbols_.Quotient(*input, others)
                                          : std::nullopt;
  std::ranges::replace_if(*sizes, is_open, rest.value_or(kUnknownInt));
  return sizes;
}

std::vector<SymbolicSizes::Facts> SymbolicSizes::Probed(const Node& node) const {
  std::vector<Facts> outputs(node.outputs.size());
  // A reference's shape may change under it.
  const auto is_plain = [](Output input) { return !InfoOf(input).is_ref && !HasLargeNumbers(InfoOf(input)); };
  if (!node.def->shape || std::ranges::none_of(node.outputs, IsOpen) || !std::ranges::all_of(node.inputs, is_plain))
    return outputs;
  // With no stand-in, the op shows the sizes that follow from numbers alone.
  const std::vector<TensorInfo> plain = Probe(node, 0, 0);
  for (size_t i = 0; i < plain.size(); ++i) {
    if (plain[i].shape.has_rank())
      std::ranges::replace(outputs[i].shape.emplace(plain[i].shape.dims()), -1, kUnknownInt);
  }
  // Oldest first, so that sizes which the op needs to be equal meet in that one downstream.
  std::set<int64_t> symbols;
  for (const Output input : node.inputs) {
    for (const Dims& sizes : {FactsOf(input).shape.value_or(Dims()), FactsOf(input).value.value_or(Dims())}) {
      std::ranges::copy_if(sizes, std::inserter(symbols, symbols.end()), Symbols::Is);
    }
  }
  for (const int64_t symbol : symbols | std::views::take(kMostSymbolsProbed)) {
    const std::vector<TensorInfo> large = Probe(node, symbol, kLargeStandIn), one = Probe(node, symbol, 1);
    for (size_t i = 0; i < std::min(large.size(), one.size()); ++i) {
      std::optional<Dims>& sizes = outputs[i].shape;
      if (!sizes || large[i].shape.rank() != sizes->size() || one[i].shape.rank() != sizes->size()) continue;
      for (int axis = 0; axis < sizes->size(); ++axis) {
        const bool is_symbol = large[i].shape.dim(axis).Is(kLargeStandIn) && one[i].shape.dim(axis).Is(1);
        if (is_symbol && (*sizes)[axis] == kUnknownInt) (*sizes)[axis] = symbol;
      }
    }
  }
  return outputs;
}

// The node's outputs, were `symbol` the number `stand_in` and all others unknown. None if that doesn't fit the op.
std::vector<TensorInfo> SymbolicSizes::Probe(const Node& node, int64_t symbol, int64_t stand_in) const {
  const auto with_stand_ins = [&](Dims sizes, int64_t unknown) {
    for (int64_t& size : sizes) {
      if (Symbols::Is(size)) size = size == symbol ? stand_in : unknown;
    }
    return sizes;
  };
  std::vector<TensorInfo> inputs, outputs;
  for (const Output input : node.inputs) {
    TensorInfo& info = inputs.emplace_back(InfoOf(input));
    const Facts& facts = FactsOf(input);
    if (facts.shape) info.shape = with_stand_ins(*facts.shape, -1);
    if (!facts.value) continue;
    const Dims value = with_stand_ins(*facts.value, kUnknownInt);
    info.value = TensorOf(info, value);
    info.value_is_partial = std::ranges::count(value, kUnknownInt) > 0;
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

void SymbolicSizes::InferValues(const Node& node, std::span<Facts> outputs) {
  if (outputs.empty() || !std::ranges::all_of(node.outputs, CanHoldSymbols)) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& info = node.outputs[i];
    if (node.op == "Shape" || node.op == "ShapeN") outputs[i].value = ShapeOf(node.inputs[i]);
    if (!outputs[i].value && info.value && !HasLargeNumbers(info)) outputs[i].value = info.value.ToInts();
  }
  if (node.op == "ConcatOffset") return FindOffsets(node, outputs);
  const bool multiplies = node.op == "Mul" || (node.op == "Prod" && node.inputs[0].shape().rank() == 1);
  if (!multiplies || node.outputs[0].shape.rank() != 0) return MoveValues(node, outputs);
  std::optional<Dims> factors = ValueOf(node.inputs[0]);
  const std::optional<Dims> more = node.op == "Mul" ? ValueOf(node.inputs[1]) : Dims();
  if (!factors || !more) return;
  for (const int64_t factor : *more) factors->push_back(factor);
  if (const std::optional<int64_t> product = symbols_.Quotient(*factors, {})) outputs[0].value = Dims{*product};
}

void SymbolicSizes::FindOffsets(const Node& node, std::span<Facts> outputs) const {
  const std::optional<Dims> given = ValueOf(node.inputs[0]);
  const int64_t rank = node.outputs[0].shape.size().value();
  if (!given || given->size() != 1 || (*given)[0] < -rank || (*given)[0] >= rank) return;
  const int64_t axis = ((*given)[0] + rank) % rank;
  Dims offsets(rank, 0);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].value = offsets;
    const std::optional<Dims>& sizes = PartialValueOf(node.inputs[i + 1]);
    if (!sizes || sizes->size() != rank || (*sizes)[axis] < 0) return;
    offsets[axis] += (*sizes)[axis];
  }
}

// The op's own kernel moves the symbols as it would any numbers.
void SymbolicSizes::MoveValues(const Node& node, std::span<Facts> outputs) const {
  if (!node.def->moves_values || node.def->stateful || !node.def->cpu) return;
  std::vector<Tensor> inputs;
  bool knows_more = false;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const TensorInfo& info = InfoOf(node.inputs[i]);
    if (!CanHoldSymbols(info)) return;
    const Dims value = FactsOf(node.inputs[i]).value.value_or(Dims(info.shape.size().value(), kUnknownInt));
    const bool is_moved = node.inputs.size() == 1 || node.input_arg(i).type_attr == node.def->outputs[0].type_attr;
    const bool has_symbols = std::ranges::any_of(value, Symbols::Is);
    if (!is_moved && (has_symbols || std::ranges::count(value, kUnknownInt) > 0)) return;
    knows_more |= has_symbols || (FactsOf(node.inputs[i]).value && !info.value);
    inputs.push_back(TensorOf(info, value));
  }
  if (!knows_more) return;
  try {
    const std::vector<Tensor> moved = EvaluateNode(node, std::move(inputs));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].value = moved[i].ToInts();
  } catch (const Error&) {
    return;  // The node may never run, and if it does, it fails then.
  }
}

}  // namespace sluice::internal
