#include "session/compiler/schedule.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "session/compiler/placement/memory_spaces.h"

namespace sluice::internal {
namespace {

// Sums are among these, fused or not, so that each term of a gradient is added and freed as soon as it exists.
bool RunsEarly(const Node& node) {
  static constexpr std::string_view kEarly[] = {"_Accumulate", "AddN",      "_ElementwiseProgram", "Identity",
                                                "Const",       "AllReduce", "_StartAllReduce"};
  return node.def->writes_variables || node.def->reads_only_shapes || !node.def->cpu ||
         std::ranges::count(kEarly, node.op) > 0;
}

// These come after all other work that is ready: the end of a copy to the host or of an all-reduce, and a dequeue,
// which may be waiting for what this very run puts in.
bool Waits(const Node& node) {
  return node.op.starts_with("QueueDequeue") || node.op == "_FinishAllReduce" ||
         (node.op == "_Recv" && NodeOf(node.inputs[0]).attrs.Find(kCopies));
}

bool IsHandle(const TensorInfo& info) { return info.is_ref || info.dtype == DType::kResource; }

// For each node, the variable that its outputs name or may be views of, or -1.
std::vector<int> FindAliases(const PlanGraph& graph) {
  std::vector<int> aliases(graph.size(), -1);
  for (const auto& node : graph.nodes()) {
    int& alias = aliases[node->id];
    if (IsVariable(*node) || node->op == "TemporaryVariable") alias = node->id;
    if (!node->def->view && (node->outputs.empty() || !node->outputs[0].is_ref)) continue;
    // Split and Merge take their data at other places than the first.
    for (const Output input : node->inputs) {
      if (alias < 0 && (input == node->inputs[0] || InfoOf(input).dtype == node->outputs[0].dtype)) {
        alias = aliases[input.op().id()];
      }
    }
  }
  return aliases;
}

// Orders units: the nodes, by id, and after them the frames.
class Scheduler {
 public:
  Scheduler(const PlanGraph& graph, const Frames& frames)
      : graph_(graph), frames_(frames), units_(graph.size() + frames.size()), members_(frames.size()) {
    for (const auto& node : graph.nodes()) {
      if (IsPreloaded(*node)) continue;
      AddUnit(node->id, frames.RunsIn(*node),
              Waits(*node) ? Rank(true, graph.size() + node->id) : Rank(!RunsEarly(*node), node->id));
      ForEachInput(*node, [&](const Node& input) { AddEdge(input, *node); });
      if (node->flow == Flow::kEnter) units_[FrameUnit(frames.ReadIn(*node))].rank = {true, node->id};
    }
    for (int frame = 1; frame < frames.size(); ++frame) {
      AddUnit(FrameUnit(frame), frames.parent(frame), units_[FrameUnit(frame)].rank);
    }
    AddVariableOrder();
  }

  std::vector<Step> Order(int frame) {
    using Entry = std::pair<Rank, int>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
    std::set<std::pair<int, int>> held;  // Writers that wait only for readers, by age.
    const auto offer = [&](int id) {
      const Unit& unit = units_[id];
      unit.unread > 0 ? void(held.emplace(unit.rank.second, id)) : ready.emplace(unit.rank, id);
    };
    for (const int id : members_[frame]) {
      if (units_[id].waiting == 0) offer(id);
    }

    std::vector<Step> order;
    while (!ready.empty() || !held.empty()) {
      // With only writers left, their readers must come after one of them. The oldest was written to go first.
      const int id = ready.empty() ? held.extract(held.begin()).value().second : ready.top().second;
      if (!ready.empty()) ready.pop();
      order.push_back(id < graph_.size() ? Step{graph_.nodes()[id].get()} : Step{.frame = id - graph_.size()});
      for (Access* access : units_[id].reads) {
        if (--access->readers_left > 0) continue;
        for (const int writer : access->writers) {
          if (--units_[writer].unread == 0 && held.erase({units_[writer].rank.second, writer})) offer(writer);
        }
      }
      for (const int next : units_[id].successors) {
        if (--units_[next].waiting == 0) offer(next);
      }
    }
    if (order.size() < members_[frame].size()) ThrowCycle(frame);
    return order;
  }

 private:
  using Rank = std::pair<bool, int>;  // Lowest first.

  // The units of one frame that touch one variable.
  struct Access {
    std::set<int> readers, writers;
    int readers_left = 0;
  };

  struct Unit {
    int frame = 0;
    Rank rank;
    int waiting = 0;  // For inputs.
    int unread = 0;   // The variables that it writes and that others have yet to read.
    std::vector<int> successors;
    std::vector<Access*> reads;
  };

  int FrameUnit(int frame) const { return graph_.size() + frame; }

  void AddUnit(int id, int frame, Rank rank) {
    units_[id].frame = frame;
    units_[id].rank = rank;
    members_[frame].push_back(id);
  }

  void AddEdge(const Node& source, const Node& consumer) {
    if (IsPreloaded(source)) return;
    int from = source.id, to = consumer.id;
    if (source.flow == Flow::kEnter) to = FrameUnit(frames_.ReadIn(source));
    if (source.flow == Flow::kExit) from = FrameUnit(frames_.RunsIn(source));
    // A Merge takes the last iteration's value before this one's goes in the same slot.
    if (source.flow == Flow::kNextIteration) std::swap(from, to);
    units_[from].successors.push_back(to);
    ++units_[to].waiting;
  }

  void AddVariableOrder() {
    const std::vector<int> aliases = FindAliases(graph_);
    for (const auto& node : graph_.nodes()) {
      for (int i = 0; i < std::ssize(node->inputs); ++i) {
        const int variable = aliases[node->inputs[i].op().id()];
        if (variable < 0) continue;
        const TensorInfo& input = InfoOf(node->inputs[i]);
        const bool writes =
            node->def->writes_variables && IsHandle(input) && (!input.is_ref || node->input_arg(i).is_ref);
        // What a node does to a variable, each loop around it does too.
        for (int id = node->id;; id = FrameUnit(units_[id].frame)) {
          Access& access = accesses_[{variable, units_[id].frame}];
          (writes ? access.writers : access.readers).insert(id);
          if (units_[id].frame == 0) break;
        }
      }
    }
    for (auto& [key, access] : accesses_) {
      for (const int reader : access.readers) {
        if (access.writers.empty() || access.writers.contains(reader)) continue;
        units_[reader].reads.push_back(&access);
        ++access.readers_left;
      }
      for (const int writer : access.writers) units_[writer].unread += access.readers_left > 0;
    }
  }

  [[noreturn]] void ThrowCycle(int frame) const {
    const int stuck = *std::ranges::find_if(members_[frame].rbegin(), members_[frame].rend(),
                                            [&](int id) { return units_[id].waiting > 0; });
    if (stuck < graph_.size()) throw InvalidArgument(graph_.nodes()[stuck]->Describe(), " depends on itself");
    throw InvalidArgument("the loop '", frames_.name(stuck - graph_.size()),
                          "' has an input that depends on its results");
  }

  const PlanGraph& graph_;
  const Frames& frames_;
  std::vector<Unit> units_;
  std::vector<std::vector<int>> members_;
  std::map<std::pair<int, int>, Access> accesses_;  // By variable and frame.
};

}  // namespace

std::vector<std::vector<Step>> Schedule(const PlanGraph& graph, const Frames& frames) {
  Scheduler scheduler(graph, frames);
  std::vector<std::vector<Step>> orders;
  orders.reserve(frames.size());
  for (int frame = 0; frame < frames.size(); ++frame) orders.push_back(scheduler.Order(frame));
  return orders;
}

}  // namespace sluice::internal
