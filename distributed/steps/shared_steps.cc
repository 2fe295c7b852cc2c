// A tensor is local if it may differ from rank to rank. On each way from one to a variable, this finds the place where
// the ranks' values combine into the whole batch's: where a gradient leaves backpropagation, before any clipping, or
// else at the write itself.
#include <algorithm>
#include <map>
#include <set>

#include "distributed/steps/shared_steps.h"
#include "distributed/world/world.h"
#include "graph/ir/graph_impl.h"
#include "io/text.h"
#include "session/compiler/analysis/frames.h"

namespace sluice::internal {
namespace {

using Marks = std::vector<bool>;  // By node id.

bool IsNamedAsGradient(const Node& node) {
  for (const char* scope : {"*/gradients/*", "*/gradients_[0-9]*/*", "*/gradient_tape/*"}) {
    if (GlobMatch(scope, "/" + node.name)) return true;
  }
  return false;
}

bool IsHandle(Output tensor) { return InfoOf(tensor).is_ref || tensor.dtype() == DType::kResource; }

bool WritesLastingVariable(const Node& node) {
  if (!node.def->writes_variables || node.inputs.empty()) return false;
  const Node* variable = VariableBehind(node.inputs[0]);
  return !variable || IsVariable(*variable);
}

bool IsRandom(const Node& node) { return node.def->stateful && node.def->FindAttr("seed2"); }

// What these give may have been put there by anything.
bool HoldsRunState(const Node& node) {
  return node.op == "TemporaryVariable" || node.op.starts_with("StackPop") || node.op.starts_with("QueueDequeue");
}

bool IsTheSameEverywhere(const Node& node) {
  return WritesLastingVariable(node) || node.op == "AllReduce" || node.op == "AllGather" || node.op == "Broadcast";
}

class Sharer {
 public:
  Sharer(PlanGraph& graph, const Node& step)
      : graph_(graph),
        consumers_(graph.nodes()),
        frames_(graph),
        sums_(step.attrs.Get<std::string>(kSharedStep) == "sum") {
    in_step_ = Upstream(Where([&](const Node& node) { return &node == &step; }), /*whole=*/true);
    FindGradients();
    const auto data = step.attrs.GetOr(kSharedData, std::vector<std::string>());
    local_ = Downstream(Where([&](const Node& node) {
      if (node.op != "_Feed") return HoldsRunState(node) || DrawsApart(node);
      return data.empty() ? node.outputs[0].shape.rank() != 0 : std::ranges::count(data, node.name) > 0;
    }));
  }

  void Rewrite(const SessionState& session) {
    const auto is_local = [&](Output input) -> bool { return local_[input.op().id()]; };
    for (const auto& node : graph_.nodes()) {
      if (DrawsApart(*node)) Reseed(*node, session);
      if (in_step_[node->id] && WritesLastingVariable(*node) && std::ranges::any_of(node->inputs, is_local)) {
        for (int i = 0; i < std::ssize(node->inputs); ++i) pending_.push_back({node.get(), i, TakesRows(*node, i)});
      }
    }
    while (!pending_.empty()) {
      const Edge edge = pending_.back();
      pending_.pop_back();
      Follow(edge);
    }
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

  Marks Where(FunctionRef<bool(const Node&)> test) const {
    Marks marks(graph_.size());
    for (const auto& node : graph_.nodes()) marks[node->id] = test(*node);
    return marks;
  }

  // Adds the nodes that `neighbours` leads to, again and again.
  template <typename Neighbours>
  Marks Spread(Marks marks, Neighbours neighbours) const {
    std::vector<const Node*> pending;
    for (const auto& node : graph_.nodes()) {
      if (marks[node->id]) pending.push_back(node.get());
    }
    while (!pending.empty()) {
      const Node& node = *pending.back();
      pending.pop_back();
      neighbours(node, [&](const Node& next) {
        if (!marks[next.id]) marks[next.id] = true, pending.push_back(&next);
      });
    }
    return marks;
  }

  // Unless it is `whole`, it follows only values, and only since they were last the same everywhere.
  Marks Upstream(Marks marks, bool whole) const {
    return Spread(std::move(marks), [&](const Node& node, auto add) {
      if (whole) return ForEachInput(node, add);
      if (IsTheSameEverywhere(node)) return;
      for (const Output input : node.inputs) add(NodeOf(input));
    });
  }

  Marks Downstream(Marks marks) const {
    return Spread(std::move(marks), [&](const Node& node, auto add) {
      for (const Consumers::Use& use : consumers_.Of(node)) {
        if (use.input >= 0 && !IsTheSameEverywhere(*use.node)) add(*use.node);
      }
    });
  }

  void FindGradients() {
    backward_ = Where([&](const Node& node) { return in_step_[node.id] && IsNamedAsGradient(node); });
    const auto is_backward = [&](Output input) -> bool { return backward_[input.op().id()]; };
    // TensorFlow 2 sums a gradient's terms outside its scope.
    for (const auto& node : graph_.nodes()) {
      if ((node->op == "AddN" || node->op == "Identity") && std::ranges::all_of(node->inputs, is_backward))
        backward_[node->id] = true;
    }
    has_gradients_ = std::ranges::count(backward_, true) > 0;
    before_ = Upstream(backward_, /*whole=*/false);
    // An optimizer merges repeated rows, which may have come from different ranks.
    after_ = Downstream(
        Where([&](const Node& node) { return backward_[node.id] || (node.op == "Unique" && !before_[node.id]); }));
  }

  // Dropout differs from rank to rank, but noise that is added to the gradients doesn't.
  bool DrawsApart(const Node& node) const {
    return IsRandom(node) && (has_gradients_ ? before_[node.id] : in_step_[node.id]);
  }

  static void Reseed(Node& node, const SessionState& session) {
    constexpr uint64_t kRankStride = 0x9e3779b97f4a7c15;
    const int rank = World::Get().place().rank;
    auto seed = node.attrs.Get<int64_t>("seed");
    auto stream = static_cast<uint64_t>(node.attrs.Get<int64_t>("seed2"));
    if (rank == 0 || (seed == 0 && stream == 0 && session.seed() == 0)) return;
    if (seed == 0 && stream == 0) seed = session.seed(), stream = AttrName(node.name).hash();
    node.attrs.Set("seed", seed).Set("seed2", stream + kRankStride * rank);
  }

  // Whether `node` takes input `i` as some rows of a variable, or as their numbers. Where every rank names the same
  // rows, they are summed as a dense gradient is.
  bool TakesRows(const Node& node, int i) const {
    const auto numbers_rows = [&](int input) {
      const std::string& name = node.input_arg(input).name;
      return name == "indices" || name == "segment_ids" || node.op == "Unique";
    };
    const std::string& name = node.input_arg(i).name;
    if (!numbers_rows(i) && name != "updates" && name != "grad" && name != "data") return false;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (numbers_rows(input)) return local_[node.inputs[input].op().id()];
    }
    return false;
  }

  void Follow(const Edge& edge) {
    const Output tensor = edge.node->inputs[edge.input];
    Node& source = PlanGraph::Mutable(tensor);
    const bool rows = edge.rows && tensor.shape().rank() != 0;
    // Rows that happen to be the same everywhere must still be joined, to stay in line with those that aren't.
    const bool is_paired =
        rows && (after_[source.id] || IsInteger(tensor.dtype()) || WritesLastingVariable(*edge.node));
    if (IsHandle(tensor) || !(local_[source.id] || is_paired)) return;

    const Key key(source.id, tensor.index());
    if (before_[source.id] || !after_[source.id]) {
      Cut& cut = cuts_[key];
      cut.tensor = tensor;
      cut.rows |= rows;
      return cut.edges.push_back(edge);
    }
    if (!followed_.emplace(key, rows).second) return;
    for (int i = 0; i < std::ssize(source.inputs); ++i) {
      if (source.op == "IdentityN" && i != tensor.index()) continue;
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
    if (in_loop) share.control_inputs = {graph_.Add(source, "Identity", {tensor}).output().op()};
    if (!in_loop) share.id = 0, share_ = &share;
    return share.output(of_sum);
  }

  Output Combine(const Cut& cut) {
    Output tensor = cut.tensor;
    const Node& source = NodeOf(tensor);
    const DType dtype = tensor.dtype();
    const bool is_gradient = after_[source.id] || !has_gradients_;
    if (!IsPlain(dtype) || IsComplex(dtype)) {
      throw Unimplemented("the ranks can't combine '", tensor.name(), "' on its way to a variable, since it is ",
                          dtype);
    }
    const auto sum = [&](bool of_sum) {
      return graph_.Add(source, "AllReduce", {tensor, Weight(tensor, of_sum)}).output();
    };
    if (!cut.rows) {
      if (IsFloating(dtype)) return sum(is_gradient && sums_);
      const bool counts =
          cut.edges[0].node->op.starts_with("AssignAdd") && (dtype == DType::kInt32 || dtype == DType::kInt64);
      return counts ? sum(true) : graph_.Add(source, "Broadcast", {tensor}).output();
    }
    if (is_gradient && IsFloating(dtype)) {
      const Output weight = graph_.Add(source, "Cast", {Weight(tensor, sums_)}, {{"DstT", dtype}}).output();
      tensor = graph_.Add(source, "Mul", {tensor, weight}).output();
    }
    return graph_.Add(source, "AllGather", {tensor}).output();
  }

  PlanGraph& graph_;
  const Consumers consumers_;
  const Frames frames_;
  const bool sums_;
  Marks in_step_, local_;
  Marks backward_;        // The nodes of backpropagation.
  Marks before_, after_;  // Each includes those.
  bool has_gradients_ = false;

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
    if (node->op == "NoOp" && node->attrs.Find(kSharedStep)) steps.push_back(node.get());
  }
  for (const Node* step : steps) Sharer(graph, *step).Rewrite(session);
}

}  // namespace sluice::internal
