// A tensor is local if it may differ from rank to rank. On each path from one to a variable, this finds the place where
// the ranks' values combine into the whole batch's: where a gradient leaves backpropagation, before any clipping, or
// else at the write itself.
#include <algorithm>
#include <map>
#include <set>

#include "distributed/steps/shared_steps.h"
#include "distributed/world/world.h"
#include "graph/algorithms/backward.h"
#include "graph/ir/graph_impl.h"
#include "session/compiler/analysis/frames.h"

namespace sluice::internal {
namespace {

bool IsHandle(Output tensor) { return InfoOf(tensor).is_ref || tensor.dtype() == DType::kResource; }

// A temporary variable ends with the run.
bool WritesSessionVariable(const Node& node) {
  if (!node.def->writes_variables || node.inputs.empty()) return false;
  const Node* variable = VariableBehind(node.inputs[0]);
  return !variable || IsVariable(*variable);
}

// What these give may have been put there by anything.
bool HoldsRunState(const Node& node) {
  return node.Computes("TemporaryVariable") || node.Is(Trait::kPops) || node.Is(Trait::kSourceOfData);
}

bool IsTheSameEverywhere(const Node& node) { return WritesSessionVariable(node) || node.Is(Trait::kCollective); }

class Sharer {
 public:
  Sharer(PlanGraph& graph, const Node& step)
      : graph_(graph),
        step_(step),
        originals_(NodesWhere(graph.nodes(), [](const Node& node) { return !node.Is(Trait::kPlanOnly); })),
        consumers_(graph.nodes()),
        frames_(graph),
        sums_(step.attrs.Get<std::string>(kSharedStep) == "sum"),
        in_step_(Upstream(graph.nodes(), {&step})),
        backward_(FindBackwardPass()),
        has_gradients_(!backward_.InOrder().empty()),
        before_(FindSourcesOfGradients()),
        after_(FindUsesOfGradients()),
        local_(FindLocals()) {}

  void Rewrite(const SessionState& session) {
    const auto is_local = [&](Output input) { return local_.Contains(input); };
    for (const auto& node : graph_.nodes()) {
      if (DrawsApart(*node)) Reseed(*node, session);
      if (in_step_.Contains(*node) && WritesSessionVariable(*node) && std::ranges::any_of(node->inputs, is_local)) {
        for (int i = 0; i < std::ssize(node->inputs); ++i) pending_.push_back({node.get(), i, TakesRows(*node, i)});
      }
    }
    while (!pending_.empty()) {
      const Edge edge = pending_.back();
      pending_.pop_back();
      CutAtOrBefore(edge);
    }
    PoolTotals(kPooledSums, /*are_sums=*/true);
    PoolTotals(kPooledMeans, /*are_sums=*/false);
    for (const auto& [tensor, cut] : cuts_) {
      const Output combined = Combine(cut);
      for (const Edge& edge : cut.edges) edge.node->inputs[edge.input] = combined;
    }
    graph_.Tidy();
  }

 private:
  struct Edge {
    Node* node;
    int input;
    bool rows;  // The ranks' tensors are to be joined, and not summed.
  };
  struct Cut {
    Output tensor;
    bool rows = false;
    std::vector<Edge> edges;
  };
  using Key = std::pair<int, int>;  // A tensor, in an order that every rank shares.

  // `roots`, and the values that follow from them until those are the same everywhere again.
  NodeSet ValuesFrom(std::vector<const Node*> roots) const {
    return Downstream(consumers_, std::move(roots),
                      [](const Consumers::Use& use) { return !use.is_control() && !IsTheSameEverywhere(*use.node); });
  }

  NodeSet FindBackwardPass() const {
    NodeSet backward(graph_.nodes());
    const auto is_backward = [&](Output input) { return backward.Contains(input); };
    const bool has_usual_scope = !NodesWhere(graph_.nodes(), &IsInBackwardPass).empty();
    const std::string scope = has_usual_scope ? "" : FindRenamedBackwardScope(graph_.nodes());
    for (const auto& node : graph_.nodes()) {
      const bool in_scope = scope.empty() ? IsInBackwardPass(*node) : node->name.starts_with(scope);
      if (in_scope && in_step_.Contains(*node)) backward.Insert(*node);
    }
    // TensorFlow 2 sums a gradient's terms outside its scope.
    for (const auto& node : graph_.nodes()) {
      const bool gathers_terms = node->Is(Trait::kSum) || node->Computes("Identity");
      if (gathers_terms && std::ranges::all_of(node->inputs, is_backward)) backward.Insert(*node);
    }
    return backward;
  }

  NodeSet FindSourcesOfGradients() const {
    return Walk(graph_.nodes(), backward_.InOrder(), [](const Node& node, Follow follow) {
      if (IsTheSameEverywhere(node)) return;
      for (const Output input : node.inputs) follow(NodeOf(input));
    });
  }

  // An optimizer merges repeated rows, which may have come from different ranks.
  NodeSet FindUsesOfGradients() const {
    return ValuesFrom(NodesWhere(graph_.nodes(), [&](const Node& node) {
      return backward_.Contains(node) || (node.Computes("Unique") && !before_.Contains(node));
    }));
  }

  NodeSet FindLocals() const {
    const auto data = step_.attrs.GetOr(kSharedData, std::vector<std::string>());
    return ValuesFrom(NodesWhere(graph_.nodes(), [&](const Node& node) {
      if (!node.Computes("_Feed")) return HoldsRunState(node) || DrawsApart(node);
      return data.empty() ? node.outputs[0].shape.rank() != 0 : std::ranges::count(data, node.name) > 0;
    }));
  }

  // Dropout differs from rank to rank, but noise that is added to the gradients doesn't.
  bool DrawsApart(const Node& node) const {
    return node.Is(Trait::kRandom) && (has_gradients_ ? before_ : in_step_).Contains(node);
  }

  static void Reseed(Node& node, const SessionState& session) {
    constexpr uint64_t kRankStride = 0x9e3779b97f4a7c15;  // Keeps the ranks of nearby seeds apart.
    const int rank = World::Get().place().rank;
    auto seed = node.attrs.Get<int64_t>("seed");
    auto stream = static_cast<uint64_t>(node.attrs.Get<int64_t>("seed2"));
    if (rank == 0 || (seed == 0 && stream == 0 && session.seed() == 0)) return;
    if (seed == 0 && stream == 0) {
      seed = session.seed();
      stream = AttrName(node.name).hash();
    }
    node.attrs.Set("seed", seed).Set("seed2", stream + kRankStride * rank);
  }

  // Whether `node` takes input `i` as some rows of a variable, or as their numbers. Where every rank names the same
  // rows, they are summed as a dense gradient is.
  bool TakesRows(const Node& node, int i) const {
    const auto numbers_rows = [&](int input) {
      const std::string& name = node.input_arg(input).name;
      return name == "indices" || name == "segment_ids" || node.Computes("Unique");
    };
    const std::string& name = node.input_arg(i).name;
    if (!numbers_rows(i) && name != "updates" && name != "grad" && name != "data") return false;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (numbers_rows(input)) return local_.Contains(node.inputs[input]);
    }
    return false;
  }

  // Marks the edge to be cut by a collective, or else queues those before it.
  void CutAtOrBefore(const Edge& edge) {
    const Output tensor = edge.node->inputs[edge.input];
    Node& source = PlanGraph::Mutable(tensor);
    const bool rows = edge.rows && tensor.shape().rank() != 0;
    // Rows that happen to be the same everywhere must still be joined, to stay in line with those that aren't.
    const bool is_paired =
        rows && (after_.Contains(source) || IsInteger(tensor.dtype()) || WritesSessionVariable(*edge.node));
    if (IsHandle(tensor) || !(local_.Contains(source) || is_paired)) return;

    const Key key(source.id, tensor.index());
    if (before_.Contains(source) || !after_.Contains(source)) {
      Cut& cut = cuts_[key];
      cut.tensor = tensor;
      cut.rows |= rows;
      return cut.edges.push_back(edge);
    }
    if (!followed_.emplace(key, rows).second) return;
    for (int i = 0; i < std::ssize(source.inputs); ++i) {
      if (source.Computes("IdentityN") && i != tensor.index()) continue;
      const bool keeps_rows = rows && source.input_arg(i).name != "params" && source.input_arg(i).name != "shape";
      pending_.push_back({&source, i, TakesRows(source, i) || keeps_rows});
    }
  }

  Output Weight(Output tensor, bool of_sum) {
    const Node& source = NodeOf(tensor);
    const bool in_loop = frames_.ReadIn(source) != 0;
    if (!in_loop && share_) return share_->output(of_sum);
    Node& share = graph_.Add(source, "_BatchShare", {});
    share.name = "batch_share";
    share.device.clear();
    // It must be in the tensor's frame, and a Switch is no source for a control edge.
    if (in_loop) {
      share.control_inputs = {graph_.Add(source, "Identity", {tensor}).output().op()};
    } else {
      share.id = 0;
      share_ = &share;
    }
    return share.output(of_sum);
  }

  // The whole batch's mean, or this rank's share of the whole batch's sum; see batch_reduction.cc.
  Output Pooled(Output total, bool is_sum) {
    const auto add = [&](std::string_view op, std::vector<Output> inputs, Attrs attrs = {}) {
      return graph_.Add(NodeOf(total), op, std::move(inputs), std::move(attrs)).output();
    };
    const Output whole = add("AllReduce", {total, Weight(total, is_sum)});
    if (!is_sum) return whole;
    // A rank with no share counts for nothing, but must not divide by zero. It takes the whole.
    const Output idle = add("Sub", {graph_.AddConstant(NodeOf(total), Tensor::Scalar(1.0)), Weight(total, true)});
    const Output share = add("Add", {Weight(total, false), idle});
    return add("Mul", {whole, add("Cast", {share}, {{"DstT", total.dtype()}})});
  }

  void PoolTotals(AttrName attr, bool are_sums) {
    const auto names = step_.attrs.GetOr(attr, std::vector<std::string>());
    if (names.empty()) return;
    for (const Node* node : originals_) {
      for (int i = 0; i < std::ssize(node->outputs); ++i) {
        if (std::ranges::count(names, node->output(i).name()) == 0) continue;
        const Output pooled = Pooled(node->output(i), are_sums);
        for (const Consumers::Use& use : consumers_.Of(*node)) {
          if (use.output == i) use.node->inputs[use.input] = pooled;
        }
      }
    }
  }

  Output Combine(const Cut& cut) {
    Output tensor = cut.tensor;
    const Node& source = NodeOf(tensor);
    const DType dtype = tensor.dtype();
    const bool is_gradient = after_.Contains(source) || !has_gradients_;
    if (!IsPlain(dtype) || IsComplex(dtype)) {
      throw Unimplemented("the ranks can't combine '", tensor.name(), "' on its way to a variable, since it is ",
                          dtype);
    }
    const auto sum = [&](bool of_sum) {
      return graph_.Add(source, "AllReduce", {tensor, Weight(tensor, of_sum)}).output();
    };
    if (!cut.rows) {
      if (IsFloating(dtype)) return sum(is_gradient && sums_);
      const Node& writer = *cut.edges[0].node;
      const bool adds = writer.Computes("AssignAdd") || writer.Computes("AssignAddVariableOp");
      const bool counts = adds && (dtype == DType::kInt32 || dtype == DType::kInt64);
      return counts ? sum(true) : graph_.Add(source, "Broadcast", {tensor}).output();
    }
    if (is_gradient && IsFloating(dtype)) {
      const Output weight = graph_.Add(source, "Cast", {Weight(tensor, sums_)}, {{"DstT", dtype}}).output();
      tensor = graph_.Add(source, "Mul", {tensor, weight}).output();
    }
    return graph_.Add(source, "AllGather", {tensor}).output();
  }

  PlanGraph& graph_;
  const Node& step_;
  const std::vector<const Node*> originals_;  // The user's nodes, whose names the added ones borrow.
  const Consumers consumers_;
  const Frames frames_;
  const bool sums_;
  const NodeSet in_step_;
  const NodeSet backward_;  // The nodes of backpropagation.
  const bool has_gradients_;
  const NodeSet before_, after_;  // What those read, and what reads them. Each includes them.
  const NodeSet local_;

  std::vector<Edge> pending_;
  std::set<std::pair<Key, bool>> followed_;
  std::map<Key, Cut> cuts_;
  const Node* share_ = nullptr;
};

}  // namespace

void ShareSteps(PlanGraph& graph, const SessionState& session) {
  if (World::Get().place().size == 1) return;
  std::vector<const Node*> steps;
  for (const auto& node : graph.nodes()) {
    if (node->Computes("NoOp") && node->attrs.Find(kSharedStep)) steps.push_back(node.get());
  }
  for (const Node* step : steps) Sharer(graph, *step).Rewrite(session);
}

}  // namespace sluice::internal
