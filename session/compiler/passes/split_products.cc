// Takes a product apart where one of its operands is joined from pieces, or its result is cut into them.
//
// In a recurrent layer, that separates the part which feeds back from the part which doesn't, and which the loop can
// then do for many iterations at once. See session/compiler/analysis/loop_stages.h.
#include <algorithm>

#include "session/compiler/analysis/loop_stages.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

Output RowsOf(PlanGraph& graph, const Node& product, int64_t begin, int64_t end) {
  const int64_t rows = product.inputs[1].shape().dim(0).value();
  return graph.Add(product, "_Rows", {product.inputs[1]}, {{"begin", begin}, {"end", end}, {"rows", rows}}).output();
}

// The columns of `pieces` in all, or -1.
int64_t Width(std::span<const Output> pieces) {
  Dim width = 0;
  for (const Output piece : pieces) width = width + (piece.shape().rank() == 2 ? piece.shape().dim(1) : Dim());
  return width.value();
}

// The matrices that `concat` puts side by side for `product`, or none if it does something else.
std::span<const Output> PiecesOf(const Node& concat, const Node& product) {
  if (concat.op != "ConcatV2" || concat.device != product.device) return {};
  const std::optional<Dims> axis = BareInts(concat.inputs.back());
  return std::span(concat.inputs).first(axis == Dims{1} || axis == Dims{-1} ? concat.inputs.size() - 1 : 0);
}

// Makes `node` the product of `operands`, plus `addend`. Pieces of unequal height must still be an error.
void AddProduct(Node& node, std::vector<Output> operands, Output addend) {
  operands.push_back(addend);
  PlanGraph::Rewrite(node, "_MatMulWithEpilogue", std::move(operands),
                     {{"scales", 0}, {"biases", 0}, {"addends", 1}, {"broadcasts", false}});
}

// [x h] W becomes x W1 + h W2.
void SplitOperand(PlanGraph& graph, const LoopCycles& cycles, Node& node) {
  const Node& concat = NodeOf(node.inputs[0]);
  const std::span<const Output> pieces = PiecesOf(concat, node);
  if (pieces.empty()) return;
  const auto feeds_back = [&](Output piece) { return cycles.GroupOf(NodeOf(piece)) == cycles.GroupOf(node); };
  const bool state_first = feeds_back(pieces[0]);
  const auto cut = state_first ? std::ranges::find_if(pieces.rbegin(), pieces.rend(), feeds_back).base()
                               : std::ranges::find_if(pieces, feeds_back);
  if (cut == pieces.end()) return;
  const std::span<const Output> parts[] = {{pieces.begin(), cut}, {cut, pieces.end()}};
  const PartialShape& weights = node.inputs[1].shape();
  const int64_t depth = weights.dim(0).value();
  if (Width(parts[0]) < 0 && Width(parts[1]) < 0) return;
  const int64_t bounds[] = {0, Width(parts[0]) >= 0 ? Width(parts[0]) : depth - Width(parts[1]), depth};
  const int input = state_first ? 1 : 0, state = 1 - input;
  if (bounds[1] <= 0 || bounds[1] >= depth || !IsWorthBatching(weights.WithDim(0, bounds[input + 1] - bounds[input]))) {
    return;
  }
  if (std::ranges::all_of(parts[input], ConstantValue)) return;  // Their product would be in no loop.

  const auto operands = [&](int part) -> std::vector<Output> {
    std::vector<Output> joined(parts[part].begin(), parts[part].end());
    joined.push_back(concat.inputs.back());
    return {parts[part].size() == 1 ? joined[0] : graph.Add(concat, "ConcatV2", joined).output(),
            RowsOf(graph, node, bounds[part], bounds[part + 1])};
  };
  const Output from_input = graph.Add(node, "MatMul", operands(input)).output();
  AddProduct(node, operands(state), from_input);
  TakeOver(node, concat);
}

// The pieces of `concat`, with those that are joins of their own taken apart too.
std::vector<Output> AllPiecesOf(const Fusibility& fusibility, const Node& concat, const Node& product) {
  std::vector<Output> all;
  for (const Output piece : PiecesOf(concat, product)) {
    const std::span<const Output> inner = PiecesOf(NodeOf(piece), product);
    const bool opens = !inner.empty() && NodeOf(piece).control_inputs.empty() && fusibility.CanAbsorb(piece, product);
    if (opens) {
      all.insert(all.end(), inner.begin(), inner.end());
    } else {
      all.push_back(piece);
    }
  }
  return all;
}

struct Columns {
  Output part;
  int64_t begin, end;
};

// What `cut` takes of a matrix of `shape`, or nothing unless that is ranges of whole columns. A shape that is known
// shows that the node's own checks have passed.
std::vector<Columns> ColumnsTaken(const Node& cut, const PartialShape& shape) {
  const auto has_width = [](const TensorInfo& part) { return part.shape.rank() == 2 && part.shape.dim(1).known(); };
  if ((cut.op != "Slice" && cut.op != "SplitV") || !std::ranges::all_of(cut.outputs, has_width)) return {};
  const std::optional<Dims> first = BareInts(cut.inputs[1]), second = BareInts(cut.inputs[2]);
  if (!first || !second) return {};
  const bool whole = cut.op == "SplitV" ? second == Dims{1} || second == Dims{-1}
                                        : (*first)[0] == 0 && ((*second)[0] == -1 || shape.dim(0).Is((*second)[0]));
  std::vector<Columns> taken;
  for (int64_t i = 0, begin = cut.op == "Slice" ? (*first)[1] : 0; whole && i < std::ssize(cut.outputs); ++i) {
    taken.push_back({cut.output(static_cast<int>(i)), begin, begin + cut.outputs[i].shape.dim(1).value()});
    begin = taken.back().end;
  }
  return taken;
}

// The gradient of that: each part of the columns of g W' becomes a product of its own.
void SplitResult(PlanGraph& graph, const Consumers& consumers, const Node& node) {
  const PartialShape& shape = node.outputs[0].shape;
  if (shape.rank() != 2) return;
  std::vector<Columns> parts;
  int64_t total = 0;
  for (const Consumers::Use& use : consumers.Of(node)) {
    const std::vector<Columns> taken = ColumnsTaken(*use.node, shape);
    if (use.input != 0 || taken.empty() || use.node->device != node.device) return;
    for (const Columns& part : taken) total += parts.emplace_back(part).end - part.begin;
  }
  if (total > shape.dim(1).value()) return;
  for (const auto& [part, begin, end] : parts) {
    Node& product =
        graph.Add(node, "MatMul", {node.inputs[0], RowsOf(graph, node, begin, end)}, {{"transpose_b", true}});
    TakeOver(product, node);
    TakeOver(product, NodeOf(part));
    graph.Replace(part, product.output());
    graph.ReplaceControl(NodeOf(part), Operation(&product));
  }
}

}  // namespace

// Adding to a narrow result again and again moves less memory than joining tall operands does.
void MultiplyPiecesInTurn(PlanGraph& graph) {
  if (!graph.HasAnyOf({"MatMul"})) return;
  constexpr int64_t kTall = 256;  // In rows. A shorter operand is joined within the cache.
  const Frames frames(graph);
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (node.op != "MatMul" || !IsFusedType(node.outputs[0].dtype, node) || frames.RunsIn(node) != 0) return;
    if (node.attrs.Get<bool>("transpose_a") || node.attrs.Get<bool>("transpose_b")) return;
    const Node& concat = NodeOf(node.inputs[0]);
    const std::vector<Output> pieces = AllPiecesOf(fusibility, concat, node);
    const PartialShape &weights = node.inputs[1].shape(), &joined = node.inputs[0].shape();
    if (pieces.size() < 2 || weights.rank() != 2 || !weights.IsFullyKnown() || !weights.dim(0).Is(Width(pieces)))
      return;
    const auto is_wide = [&](Output piece) { return piece.shape().dim(1).value() >= weights.dim(1).value(); };
    if ((joined.dim(0).known() && joined.dim(0).value() < kTall) || !std::ranges::all_of(pieces, is_wide) ||
        !fusibility.CanAbsorb(concat.output(), node)) {
      return;
    }
    Output sum;
    for (int64_t i = 0, row = 0; i < std::ssize(pieces); row += pieces[i++].shape().dim(1).value()) {
      const std::vector<Output> operands = {pieces[i],
                                            RowsOf(graph, node, row, row + pieces[i].shape().dim(1).value())};
      Node& term = i + 1 == std::ssize(pieces) ? node : graph.Add(node, "MatMul", operands);
      if (sum) AddProduct(term, operands, sum);
      TakeOver(term, concat);
      sum = term.output();
    }
  });
}

void SplitRecurrentProducts(PlanGraph& graph) {
  if (!graph.HasAnyOf({"MatMul"})) return;
  const Frames frames(graph);
  if (frames.size() == 1) return;
  const Invariance invariance(graph, frames);
  const LoopCycles cycles(graph, frames);
  const Consumers consumers(graph.nodes());
  // Chosen beforehand, since the nodes that a split makes are not to be split in turn.
  std::vector<Node*> products;
  for (const auto& node : graph.nodes()) {
    if (node->op != "MatMul" || !IsFusedType(node->outputs[0].dtype, *node) || node->attrs.Get<bool>("transpose_a"))
      continue;
    const Output weights = node->inputs[1];
    if (cycles.CanBeStaged(frames.RunsIn(*node)) && cycles.IsOnACycle(*node) && IsWorthBatching(weights.shape()) &&
        invariance.IsLoopInvariant(weights) && cycles.GroupOf(NodeOf(weights)) != cycles.GroupOf(*node)) {
      products.push_back(node.get());
    }
  }
  for (Node* node : products) {
    if (node->attrs.Get<bool>("transpose_b")) {
      SplitResult(graph, consumers, *node);
    } else {
      SplitOperand(graph, cycles, *node);
    }
  }
  graph.Tidy();
}

}  // namespace sluice::internal
