// Gathers element-wise nodes whose results only each other read into groups, and makes a program of each.
#include <algorithm>
#include <numeric>
#include <set>

#include "session/compiler/passes/element_groups.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// All of a program's inputs exist at once, where the nodes would have freed some before others were made.
constexpr size_t kMostSteps = 16, kMostComputedInputs = 6;
constexpr size_t kMostTerms = 3;

// The op as an element-wise step of a program, or an empty string if it can't be one.
std::string StepOf(const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1) return "";
  const DType result = node.outputs[0].dtype, first = node.inputs[0].dtype();
  if (node.op == "Cast") {
    const bool is_vectorised = first == DType::kBool || first == DType::kUInt8 || first == DType::kInt32;
    return result == DType::kFloat && is_vectorised ? node.op : "";
  }
  if (node.inputs.back().dtype() != DType::kFloat) return "";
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
  const std::optional<ElementFunction> function = ElementFunction::Find(node.op, DType::kFloat, node.attrs);
  const bool fits = function && function->arity() == std::ssize(node.inputs) && function->operand_type(0) == first &&
                    function->result_type() == result;
  return fits && has_usual_shape && !node.attrs.Find("tolerance") ? node.op : "";
}

struct Later {
  bool operator()(const Node* a, const Node* b) const { return a->id > b->id; }
};

class Grouper {
 public:
  Grouper(const PlanGraph& graph, const Fusibility& fusibility) : fusibility_(fusibility), roots_(graph.size()) {}

  bool IsTaken(const Node& node) const { return roots_[node.id] != nullptr; }

  // The nodes that can be computed as part of `root`.
  ElementGroup Grow(const Node& root) {
    ElementGroup members;
    std::set<const Node*, Later> frontier = {&root};  // Latest first, so a node's readers are settled before it is.
    size_t left_out = 0;
    while (!frontier.empty() && members.size() < kMostSteps && frontier.size() + left_out < kMostComputedInputs) {
      const Node& node = *frontier.extract(frontier.begin()).value();
      if (&node != &root && !CanJoin(node, root)) {
        ++left_out;
        continue;
      }
      roots_[node.id] = &root;
      members.push_back(&node);
      for (const Output input : node.inputs) {
        if (!ConstantValue(input)) frontier.insert(&NodeOf(input));
      }
    }
    std::ranges::reverse(members);
    return members;
  }

 private:
  bool CanJoin(const Node& node, const Node& root) const {
    // A chain of sums is there to free each term as it comes.
    const auto stays_inside = [&](const Consumers::Use& use) {
      return roots_[use.node->id] == &root && !(node.op == "AddN" && use.node->op == "AddN");
    };
    return !IsTaken(node) && !StepOf(node).empty() && fusibility_.CanDelay(node, root) &&
           std::ranges::all_of(fusibility_.consumers().Of(node), stays_inside);
  }

  const Fusibility& fusibility_;
  std::vector<const Node*> roots_;
};

// A program's attributes, as its steps are added.
class ProgramText {
 public:
  explicit ProgramText(const ElementGroup& members) {
    for (const Node* member : members) {
      for (const Output input : OperandsOf(*member)) {
        if (!std::ranges::count(members, &NodeOf(input)) && !std::ranges::count(inputs_, input))
          inputs_.push_back(input);
      }
    }
    values_ = inputs_;
    for (const Node* member : members) Add(*member);
  }

  const std::vector<Output>& inputs() const { return inputs_; }

  Attrs Giving(const std::vector<const Node*>& results) const {
    Dims places;
    std::vector<DType> types;
    for (const Node* result : results) {
      places.push_back(PlaceOf(result->output()));
      types.push_back(result->outputs[0].dtype);
    }
    return {{"ops", ops_},       {"names", names_},           {"operands", operands_},
            {"alphas", alphas_}, {"reductions", reductions_}, {"results", places},
            {"Tout", types}};
  }

 private:
  static std::span<const Output> OperandsOf(const Node& node) {
    return std::span(node.inputs).first(ReducingOf(node) ? 1 : node.inputs.size());
  }

  int64_t PlaceOf(Output value) const { return std::ranges::find(values_, value) - values_.begin(); }

  void Add(const Node& node) {
    const std::optional<ProgramStep::Reducing> reducing = ReducingOf(node);
    if (reducing) {
      reductions_.push_back(reducing->keep_dims);
      reductions_.push_back(reducing->axes.size());
      for (const int64_t axis : reducing->axes) reductions_.push_back(axis);
    }
    const std::string reduction = node.op == "BiasAddGrad" ? "Sum" : node.op;
    const std::span<const Output> operands = OperandsOf(node);
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_.push_back(PlaceOf(operands[i]));
      const bool is_last = i + 1 == operands.size();
      if (!is_last && (node.op != "AddN" || i == 0)) continue;
      ops_.push_back(reducing ? reduction : StepOf(node));
      names_.push_back(node.name);
      alphas_.push_back(node.attrs.GetOr("alpha", 0.0F));
      if (!is_last) operands_.push_back(std::ssize(values_));  // The next term is added to this sum.
      values_.push_back(is_last ? node.output() : Output());
    }
  }

  std::vector<Output> inputs_, values_;
  std::vector<std::string> ops_, names_;
  std::vector<float> alphas_;
  Dims operands_, reductions_;
};

void RewriteAsProgram(PlanGraph& graph, const Consumers& consumers, const ElementGroup& members) {
  Node& root = PlanGraph::Mutable(members.back()->output());
  const auto is_member = [&](const Node* node) { return std::ranges::count(members, node) > 0; };
  const auto reads_from_outside = [&](const Consumers::Use& use) { return !use.is_control() && !is_member(use.node); };
  const ProgramText text(members);
  std::vector<const Node*> results = {&root};
  for (const Node* member : std::span(members).first(members.size() - 1)) {
    TakeOver(root, *member);
    graph.ReplaceControl(*member, Operation(&root));
    if (std::ranges::none_of(consumers.Of(*member), reads_from_outside)) continue;
    graph.Replace(member->output(), root.output(static_cast<int>(results.size())));
    results.push_back(member);
  }
  std::erase_if(root.control_inputs, [&](Operation input) { return is_member(&NodeOf(input)); });
  PlanGraph::Rewrite(root, "_ElementProgram", text.inputs(), text.Giving(results));
}

}  // namespace

std::optional<ProgramStep::Reducing> ReducingOf(const Node& node) {
  const bool sums_bias = node.op == "BiasAddGrad" && node.attrs.Get<std::string>("data_format") == "NHWC";
  std::optional<ProgramStep::Reducing> reducing = ProgramStep::ReducingOf(sums_bias ? "Sum" : node.op);
  if (!reducing || node.outputs[0].dtype != DType::kFloat || !node.outputs[0].shape.has_rank()) return std::nullopt;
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

void FuseElementwise(PlanGraph& graph, Results results) {
  const Fusibility fusibility(graph);
  Grouper grouper(graph, fusibility);
  std::vector<ElementGroup> groups;
  for (int id = graph.size() - 1; id >= 0; --id) {
    const Node& root = *graph.nodes()[id];
    if (grouper.IsTaken(root) || !IsOnCpu(root)) continue;
    if (ReducingOf(root)) groups.push_back({&root});
    // On scalars, the nodes are quicker than a program.
    if (!StepOf(root).empty() && root.outputs[0].shape.rank() != 0) groups.push_back(grouper.Grow(root));
  }
  if (results == Results::kSeveral) MergeGroups(graph, fusibility, groups);
  for (const ElementGroup& members : groups) {
    if (members.size() > 1) RewriteAsProgram(graph, fusibility.consumers(), members);
  }
  graph.Tidy();
}

}  // namespace sluice::internal
