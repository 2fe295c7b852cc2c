// Takes out the work that a graph does only because its builder didn't know that two open sizes are equal.
//
// Each rule stops reading a tensor of sizes, so it applies only if that told the node nothing about deadness or
// effects.
#include <algorithm>
#include <numeric>

#include "session/compiler/analysis/effect_order.h"
#include "session/compiler/analysis/frames.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/analysis/symbolic_sizes.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// A tensor that only repeats `value` to fill the shape that `sizes` spells.
struct Repetition {
  Output value, sizes;
};

std::optional<Repetition> AsRepetition(const Node& node) {
  if (!node.control_inputs.empty()) return std::nullopt;
  if (node.op == "BroadcastTo") return Repetition{node.inputs[0], node.inputs[1]};
  if (node.op == "Fill" && node.inputs[1].shape().rank() == 0) return Repetition{node.inputs[1], node.inputs[0]};
  return std::nullopt;
}

// Whether a tensor of shape `part` is sure to broadcast to `whole`.
bool FitsInto(const std::optional<Dims>& part, const Dims& whole) {
  if (!part || part->size() > whole.size()) return false;
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  return std::equal(part->begin(), part->end(), whole.end() - part->size(), fits);
}

// The axes along which an operand of shape `own` is repeated to meet `other`, if the sizes show that.
std::optional<Dims> BroadcastAxes(const Dims& own, const Dims& other) {
  const int rank = std::max(own.size(), other.size());
  const auto size_at = [&](const Dims& sizes, int axis) {
    return axis < rank - sizes.size() ? 1 : sizes[axis - (rank - sizes.size())];
  };
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t mine = size_at(own, axis), theirs = size_at(other, axis);
    if (mine != theirs && mine != 1 && theirs != 1) return std::nullopt;
    if (mine == 1 && theirs != 1) axes.push_back(axis);
  }
  return axes;
}

// One round of rules, on the sizes as they stood before it. The nodes that it adds or changes wait for the next.
class ShapeSimplifier {
 public:
  explicit ShapeSimplifier(PlanGraph& graph)
      : graph_(graph),
        sizes_(graph),
        fusibility_(graph),
        frames_(graph),
        liveness_(graph, Liveness::Loops::kFollowed),
        effects_(graph),
        changed_(graph.nodes()) {}

  // Returns whether anything changed.
  bool Run() {
    bool any = false;
    for (int id = 0, count = graph_.size(); id < count; ++id) {
      Node& node = *graph_.nodes()[id];
      const auto is_changed = [&](Output input) { return changed_.Contains(NodeOf(input)); };
      if (node.outputs.size() != 1 || node.def->stateful || std::ranges::any_of(node.inputs, is_changed)) continue;
      if (DropNeedlessReshape(node) || SettleBroadcastAxes(node) || ReadThroughRepetition(node) ||
          UnflattenProduct(node) || FlattenSumOfProducts(node) || SettleSlice(node)) {
        changed_.Insert(node);
        any = true;
      }
    }
    graph_.Tidy();
    return any;
  }

 private:
  bool CanStopReading(Output dropped, const std::vector<Output>& others) const {
    Liveness::Conditions known;
    for (const Output other : others) known = Liveness::Both(known, liveness_.Of(other));
    return Liveness::Implies(known, liveness_.Of(dropped)) && effects_.IsImplied(NodeOf(dropped), others);
  }

  bool DropNeedlessReshape(Node& node) const {
    if (node.op != "Reshape" && node.op != "BroadcastTo") return false;
    const Output x = node.inputs[0];
    const std::optional<Dims>& shape = sizes_.ShapeOf(x);
    const std::optional<Dims> wanted = sizes_.ValueOf(node.inputs[1]);
    const auto agree = [&](int64_t size, int64_t asked) {
      return size == asked || (asked == -1 && node.op == "Reshape" && std::ranges::none_of(*wanted, Symbols::Is));
    };
    if (!shape || !wanted || shape != sizes_.ShapeOf(node.output()) || !std::ranges::equal(*shape, *wanted, agree) ||
        std::ranges::count(*wanted, -1) > 1 || fusibility_.ViewsAVariable(x) || !CanStopReading(node.inputs[1], {x})) {
      return false;
    }
    PlanGraph::Rewrite(node, "Identity", {x});
    return true;
  }

  // A broadcast's gradient is Reshape(Sum(g, axes)), where the axes also have any of size 1, which the Reshape makes
  // moot.
  bool SettleBroadcastAxes(Node& sum) const {
    if (sum.op != "Sum" || NodeOf(sum.inputs[1]).op != "BroadcastGradientArgs") return false;
    const Output axes = sum.inputs[1];
    const Node* reader = fusibility_.consumers().Only(sum.output());
    if (!reader || reader->op != "Reshape" || reader->inputs[0] != sum.output()) return false;
    const std::optional<Dims> own = sizes_.ValueOf(axes.op().input(axes.index()));
    const std::optional<Dims> other = sizes_.ValueOf(axes.op().input(1 - axes.index()));
    const std::optional<Dims> settled = own && other ? BroadcastAxes(*own, *other) : std::nullopt;
    if (!settled || !CanStopReading(axes, {sum.inputs[0]})) return false;
    sum.inputs[1] = graph_.AddConstant(sum, Tensor::OfInts(axes.dtype(), *settled));
    return true;
  }

  // An op that broadcasts can read a repeated value as it is. If no other operand has the full shape, the result is
  // repeated instead.
  bool ReadThroughRepetition(Node& node) const {
    const bool is_sum = node.op == "AddN" && IsFusedType(node.outputs[0].dtype, node);
    if (!is_sum && (!node.Is(Trait::kElementwise) || node.def->shape != BroadcastShape)) return false;
    const auto is_repetition = [](Output input) { return AsRepetition(NodeOf(input)).has_value(); };
    const auto repeated = std::ranges::find_if(node.inputs, is_repetition);
    if (repeated == node.inputs.end() || node.inputs.size() < 2) return false;
    const Repetition repetition = *AsRepetition(NodeOf(*repeated));
    const std::optional<Dims>& full = sizes_.ShapeOf(*repeated);
    if (!full || !fusibility_.CanDelay(NodeOf(*repeated), node) || changed_.Contains(NodeOf(repetition.value)))
      return false;

    std::vector<Output> operands = node.inputs;
    operands[repeated - node.inputs.begin()] = repetition.value;
    const auto fits = [&](Output operand) { return FitsInto(sizes_.ShapeOf(operand), *full); };
    const auto is_full = [&](Output operand) { return sizes_.ShapeOf(operand) == full; };
    if (!std::ranges::all_of(operands, fits) || (is_sum && !std::ranges::all_of(node.inputs, is_full))) return false;
    if (!CanStopReading(repetition.sizes, operands)) return false;
    if (std::ranges::any_of(operands, is_full)) {
      if (is_sum) return AddInTurn(node, operands);
      node.inputs = operands;
      return true;
    }
    Node& narrow = graph_.Add(node, node.op, std::move(operands), node.attrs);
    narrow.control_inputs = std::exchange(node.control_inputs, {});
    graph_.ReplaceControl(node, Operation(&narrow));
    PlanGraph::Rewrite(node, "BroadcastTo", {narrow.output(), repetition.sizes});
    return true;
  }

  // AddN doesn't broadcast.
  bool AddInTurn(Node& node, const std::vector<Output>& terms) const {
    Output sum = terms[0];
    for (const Output term : std::span(terms).subspan(1, terms.size() - 2)) {
      Node& step = graph_.Add(node, "AddV2", {sum, term});
      step.control_inputs = node.control_inputs;
      sum = step.output();
    }
    PlanGraph::Rewrite(node, "AddV2", {sum, terms.back()});
    return true;
  }

  // Tensordot flattens x to a matrix, multiplies it, and gives the result x's leading sizes again.
  bool UnflattenProduct(Node& node) const {
    if (node.op != "Reshape" || frames_.RunsIn(node) != 0) return false;
    const Node& product = NodeOf(node.inputs[0]);
    if (product.op != "MatMul" || product.attrs.Get<bool>("transpose_a") ||
        !IsFusedType(product.outputs[0].dtype, product))
      return false;
    const Node& flattening = NodeOf(product.inputs[0]);
    if (flattening.op != "Reshape" || !fusibility_.CanAbsorb(product.output(), node) ||
        !fusibility_.CanDelay(flattening, node))
      return false;
    const Output x = flattening.inputs[0], weights = product.inputs[1];
    const PartialShape &flat = flattening.outputs[0].shape, &sums = product.outputs[0].shape;
    std::optional<Dims> wanted = sizes_.ShapeOf(x);
    if (!wanted || wanted->size() < 3 || weights.shape().rank() != 2 || flat.rank() != 2 || wanted->back() <= 0 ||
        !flat.dim(1).Is(wanted->back()) || !sums.dim(1).known()) {
      return false;
    }
    wanted->back() = sums.dim(1).value();
    const std::vector<Output> operands = {x, weights};
    if (sizes_.ShapeOf(node.output()) != wanted || !CanStopReading(node.inputs[1], operands) ||
        !CanStopReading(flattening.inputs[1], operands)) {
      return false;
    }
    TakeOver(node, product);
    TakeOver(node, flattening);
    node.name = product.name;
    PlanGraph::Rewrite(node, "BatchMatMulV2", operands, {{"adj_y", product.attrs.Get<bool>("transpose_b")}});
    return true;
  }

  // The gradient of one matrix that multiplies a whole batch is a sum of products A' B, which is one deep product.
  bool FlattenSumOfProducts(Node& sum) const {
    if (sum.op != "Sum" || !sum.outputs[0].shape.IsFullyKnown() || sum.outputs[0].shape.size().Is(0)) return false;
    const Node& products = NodeOf(sum.inputs[0]);
    if (products.op != "BatchMatMulV2" || !products.attrs.Get<bool>("adj_x") || products.attrs.Get<bool>("adj_y") ||
        !IsFusedType(products.outputs[0].dtype, products) || !fusibility_.CanAbsorb(products.output(), sum)) {
      return false;
    }
    const std::optional<Dims>&a = sizes_.ShapeOf(products.inputs[0]), &b = sizes_.ShapeOf(products.inputs[1]);
    if (!a || !b || a->size() < 3 || a->size() != b->size() || !std::equal(a->begin(), a->end() - 1, b->begin()) ||
        a->back() <= 0 || b->back() <= 0) {
      return false;
    }
    Dims batch_axes(a->size() - 2);
    std::iota(batch_axes.begin(), batch_axes.end(), 0);
    if (BareInts(sum.inputs[1]) != batch_axes) return false;
    const auto sizes = [&](const Dims& dims) { return graph_.AddConstant(sum, Tensor::OfInts(DType::kInt64, dims)); };
    const auto flat = [&](int i, int64_t width) {
      return graph_.Add(products, "Reshape", {products.inputs[i], sizes({-1, width})}).output();
    };
    Node& product = graph_.Add(products, "MatMul", {flat(0, a->back()), flat(1, b->back())}, {{"transpose_a", true}});
    TakeOver(product, products);
    PlanGraph::Rewrite(sum, "Reshape", {product.output(), sizes(sum.outputs[0].shape.dims())});
    return true;
  }

  // A join's gradient cuts it where its parts' shapes say. The cuts that are known become a Slice with constant bounds.
  bool SettleSlice(Node& node) const {
    if (node.op != "Slice" || (BareInts(node.inputs[1]) && BareInts(node.inputs[2]))) return false;
    const Output x = node.inputs[0];
    const std::optional<Dims> begin = sizes_.ValueOf(node.inputs[1]), &shape = sizes_.ShapeOf(x);
    std::optional<Dims> size = sizes_.PartialValueOf(node.inputs[2]);
    if (!begin || !size || !shape || begin->size() != shape->size() || size->size() != shape->size()) return false;
    bool is_exact = true;
    for (int axis = 0; axis < shape->size(); ++axis) {
      int64_t& length = (*size)[axis];
      if ((*begin)[axis] < 0 || (length < -1 && (*begin)[axis] != 0)) return false;
      is_exact &= length >= -1 || length == (*shape)[axis];
      length = std::max<int64_t>(length, -1);
    }
    // What is left of a Slice that was settled before cuts nothing that is known.
    const bool gains = is_exact || !BareInts(node.inputs[1]);
    if (!gains || !CanStopReading(node.inputs[1], {x}) || !CanStopReading(node.inputs[2], {x})) return false;
    const auto constant = [&](const Dims& dims) {
      return graph_.AddConstant(node, Tensor::OfInts(node.inputs[1].dtype(), dims));
    };
    std::vector<Output> inputs = {x, constant(*begin), constant(*size)};
    if (!is_exact)
      inputs = {graph_.Add(node, "Slice", inputs).output(), constant(Dims(shape->size(), 0)), node.inputs[2]};
    node.inputs = inputs;
    return true;
  }

  PlanGraph& graph_;
  const SymbolicSizes sizes_;
  const Fusibility fusibility_;
  const Frames frames_;
  const Liveness liveness_;
  const EffectOrder effects_;
  NodeSet changed_;
};

}  // namespace

void SimplifyShapes(PlanGraph& graph) {
  // A gradient of a mean takes three: through its division, through a product, and into its sum.
  constexpr int kMostRounds = 4;
  const auto has_a_rule = [](const auto& node) {
    return node->op == "Reshape" || node->op == "Slice" || AsRepetition(*node);
  };
  if (std::ranges::none_of(graph.nodes(), has_a_rule)) return;
  for (int round = 0; round < kMostRounds && ShapeSimplifier(graph).Run(); ++round) graph.Infer();
}

}  // namespace sluice::internal
