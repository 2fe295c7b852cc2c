#include "session/compiler/passes/element_groups.h"

#include <algorithm>
#include <numeric>

namespace sluice::internal {
namespace {

constexpr size_t kMostTerms = 3;

// The element-wise op with which `node` changes a variable, or an empty string.
std::string_view UpdateOf(const Node& node) {
  if (node.op == "AssignAddVariableOp") return "Add";
  return node.op == "AssignSubVariableOp" ? "Sub" : "";
}

// What `tensor` is of the tensor that is split along its last axis to make it, if it is made so.
std::optional<std::pair<Output, InputPart>> AsPart(Output tensor) {
  const Node& split = NodeOf(tensor);
  if ((split.op != "Split" && split.op != "SplitV") || !IsFusedType(tensor.dtype(), split)) return std::nullopt;
  const Output whole = split.inputs[split.op == "Split" ? 1 : 0];
  const std::optional<Dims> axis = BareInts(split.inputs[split.op == "Split" ? 0 : 2]);
  const int rank = whole.shape().rank();
  if (rank < 1 || (axis != Dims{-1} && axis != Dims{rank - 1}) || (split.op == "SplitV" && !BareInts(split.inputs[1])))
    return std::nullopt;
  InputPart part{.length = whole.shape().dim(-1).value()};
  for (int i = 0; i <= tensor.index(); ++i) {
    part.first += part.count;
    part.count = split.outputs[i].shape.rank() == rank ? split.outputs[i].shape.dim(-1).value() : -1;
    if (part.count <= 0 || part.length <= 0) return std::nullopt;
  }
  return std::pair(whole, part);
}

// A program's inputs and attributes.
class ProgramText {
 public:
  // With an `update`, that is the last step.
  ProgramText(const ElementGroup& members, const Node* update) {
    for (const Node* member : members) {
      for (const Output input : OperandsOf(*member)) {
        if (!std::ranges::count(members, &NodeOf(input)) && !std::ranges::count(inputs_, input))
          inputs_.push_back(input);
      }
    }
    if (update) inputs_.push_back(update->inputs[0]);
    values_ = inputs_;
    for (const Node* member : members) Add(*member, StepOf(*member));
    if (update) Add(*update, UpdateOf(*update));
  }

  // Has `program` read the parts of a Split where they lie.
  void ReadThroughSplits(const Fusibility& fusibility, Node& program) {
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      const auto found = AsPart(inputs_[i]);
      if (!found || !fusibility.CanDelay(NodeOf(inputs_[i]), program)) continue;
      const auto& [whole, part] = *found;
      TakeOver(program, NodeOf(std::exchange(inputs_[i], whole)));
      for (const int64_t number : {int64_t{i}, part.first, part.count, part.length}) parts_.push_back(number);
    }
  }

  void Rewrite(Node& node, std::string_view op, const std::vector<const Node*>& results) const {
    Dims places;
    std::vector<DType> types;
    for (const Node* result : results) {
      places.push_back(PlaceOf(result->output()));
      types.push_back(result->outputs[0].dtype);
    }
    Attrs attrs = {{"ops", ops_},       {"names", names_},   {"operands", operands_},
                   {"alphas", alphas_}, {"casts", casts_},   {"reductions", reductions_},
                   {"parts", parts_},   {"results", places}, {"Tout", types}};
    if (results.empty()) attrs.Set("T", node.inputs[1].dtype());
    PlanGraph::Rewrite(node, op, inputs_, std::move(attrs));
  }

 private:
  static std::span<const Output> OperandsOf(const Node& node) {
    return std::span(node.inputs).first(ReducingOf(node) ? 1 : node.inputs.size());
  }

  int64_t PlaceOf(Output value) const { return std::ranges::find(values_, value) - values_.begin(); }

  void Add(const Node& node, std::string_view op) {
    if (const std::optional<ProgramStep::Reducing> reducing = ReducingOf(node)) {
      reductions_.push_back(reducing->keep_dims);
      reductions_.push_back(reducing->axes.size());
      for (const int64_t axis : reducing->axes) reductions_.push_back(axis);
      op = node.op == "BiasAddGrad" ? std::string_view("Sum") : node.op;
    }
    if (op == "Cast") casts_.push_back(node.outputs[0].dtype);
    const std::span<const Output> operands = OperandsOf(node);
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_.push_back(PlaceOf(operands[i]));
      const bool is_last = i + 1 == operands.size();
      if (!is_last && (node.op != "AddN" || i == 0)) continue;
      ops_.emplace_back(op);
      names_.push_back(node.name);
      alphas_.push_back(node.attrs.GetOr("alpha", 0.0F));
      if (!is_last) operands_.push_back(std::ssize(values_));  // The next term is added to this sum.
      values_.push_back(is_last ? node.output() : Output());
    }
  }

  std::vector<Output> inputs_, values_;
  std::vector<std::string> ops_, names_;
  std::vector<float> alphas_;
  std::vector<DType> casts_;
  Dims operands_, reductions_, parts_;
};

bool IsIn(const ElementGroup& members, const Node& node) { return std::ranges::count(members, &node) > 0; }

void TakeOverAll(Node& program, const ElementGroup& members) {
  for (const Node* member : members) {
    if (member != &program) TakeOver(program, *member);
  }
  std::erase_if(program.control_inputs, [&](Operation input) { return IsIn(members, NodeOf(input)); });
}

}  // namespace

bool IsSmaller(const PartialShape& part, const PartialShape& whole) {
  const auto long_axes = [](const PartialShape& shape) { return shape.rank() - std::ranges::count(shape.dims(), 1); };
  return part.has_rank() && whole.has_rank() && long_axes(part) < long_axes(whole);
}

std::string StepOf(const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1) return "";
  const DType result = node.outputs[0].dtype, first = node.inputs[0].dtype();
  if (node.op == "Cast") {
    const bool is_vectorised = first == DType::kBool || first == DType::kUInt8 || first == DType::kInt32;
    return IsFusedType(result, node) && is_vectorised ? node.op : "";
  }
  const DType last = node.inputs.back().dtype();
  if (!IsFusedType(last, node)) return "";
  if (node.op == "AddN") return node.inputs.size() >= 2 && node.inputs.size() <= kMostTerms ? node.op : "";
  if (node.op == "BiasAdd") {  // Where its checks are sure to pass, it is an addition.
    const PartialShape &value = node.inputs[0].shape(), &bias = node.inputs[1].shape();
    const bool plain = node.attrs.Get<std::string>("data_format") == "NHWC" && value.rank() >= 2 && bias.rank() == 1 &&
                       value.dim(-1).Is(bias.dim(0).value());
    return plain ? "Add" : "";
  }
  // Any other rule for shapes, or any other attribute, would be lost.
  const bool has_usual_shape =
      node.inputs.size() == 1 || node.def->shape == BroadcastShape || node.def->shape == SameShape;
  const std::optional<ElementFunction> function = ElementFunction::Find(node.op, last, node.attrs);
  const bool fits = function && function->arity() == std::ssize(node.inputs) && function->operand_type(0) == first &&
                    function->result_type() == result;
  return fits && has_usual_shape && !node.attrs.Find("tolerance") ? node.op : "";
}

std::optional<ProgramStep::Reducing> ReducingOf(const Node& node) {
  const bool sums_bias = node.op == "BiasAddGrad" && node.attrs.Get<std::string>("data_format") == "NHWC";
  std::optional<ProgramStep::Reducing> reducing = ProgramStep::ReducingOf(sums_bias ? "Sum" : node.op);
  if (!reducing || !IsFusedType(node.outputs[0].dtype, node) || !node.outputs[0].shape.has_rank()) return std::nullopt;
  const int rank = node.inputs[0].shape().rank();
  if (rank < (sums_bias ? 2 : 1)) return std::nullopt;
  Dims leading(rank - 1);
  std::iota(leading.begin(), leading.end(), 0);
  const std::optional<Dims> given = sums_bias ? leading : BareInts(node.inputs[1]);
  if (!given || given->empty() ||
      std::ranges::any_of(*given, [&](int64_t axis) { return axis < -rank || axis >= rank; }))
    return std::nullopt;
  const Dims reduced = ReducedAxes(*given, rank);
  if (!std::ranges::is_sorted(reduced) && !std::ranges::is_sorted(reduced, std::greater())) return std::nullopt;
  for (int axis = 0; axis < rank; ++axis) {
    if (reduced[axis]) reducing->axes.push_back(axis);
  }
  reducing->keep_dims = node.attrs.GetOr("keep_dims", false);
  return reducing;
}

void RewriteAsProgram(PlanGraph& graph, const Fusibility& fusibility, const ElementGroup& members) {
  Node& root = PlanGraph::Mutable(members.back()->output());
  const auto reads_from_outside = [&](const Consumers::Use& use) {
    return !use.is_control() && !IsIn(members, *use.node);
  };
  ProgramText text(members, nullptr);
  std::vector<const Node*> results = {&root};
  for (const Node* member : std::span(members).first(members.size() - 1)) {
    const std::span<const Consumers::Use> uses = fusibility.consumers().Of(*member);
    if (std::ranges::any_of(uses, &Consumers::Use::is_control)) graph.ReplaceControl(*member, Operation(&root));
    if (std::ranges::none_of(uses, reads_from_outside)) continue;
    graph.Replace(member->output(), root.output(static_cast<int>(results.size())));
    results.push_back(member);
  }
  TakeOverAll(root, members);
  text.ReadThroughSplits(fusibility, root);
  text.Rewrite(root, "_ElementProgram", results);
}

Node* UpdateEnding(const Fusibility& fusibility, const ElementGroup& members) {
  const Output change = members.back()->output();
  Node* update = fusibility.consumers().Only(change);
  const auto can_wait = [&](const Node* member) {
    return !ReducingOf(*member) && fusibility.CanDelay(*member, *update);
  };
  return update && !UpdateOf(*update).empty() && update->inputs[1] == change && std::ranges::all_of(members, can_wait)
             ? update
             : nullptr;
}

void RewriteAsUpdate(Node& update, const ElementGroup& members) {
  const ProgramText text(members, &update);
  TakeOverAll(update, members);
  text.Rewrite(update, "_UpdateByProgram", {});
}

}  // namespace sluice::internal
