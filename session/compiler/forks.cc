#include "session/compiler/forks.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "session/compiler/analysis/buffers.h"
#include "session/compiler/analysis/origins.h"

namespace sluice::internal {
namespace {

constexpr int kNone = -1;
// Following two paths until they meet is given up after so many steps, which keeps the search linear.
constexpr int kLongestWalk = 256;
// For the same reason, the stretches that are tried add up to at most so many times the whole.
constexpr int64_t kMostPasses = 8;
// A loop counts for so many costly kernels.
constexpr int kCostOfLoop = 32;

// It computes on more than a little, and isn't just a pass over memory, which is better split than overlapped.
bool IsCostly(const Node& node) {
  constexpr double kFewestBytes = 4096;
  if (!node.def->cpu || node.def->view || node.def->reads_only_shapes || node.def->stateful ||
      node.Is(Trait::kElementwise))
    return false;
  return std::ranges::any_of(node.inputs, [](Output input) {
    const bool is_data = IsFloating(input.dtype()) || IsComplex(input.dtype()) || input.dtype() == DType::kString;
    return is_data && NominalBytes(input.dtype(), input.shape(), kFewestBytes) >= kFewestBytes;
  });
}

bool IsHandle(Output input) { return input.dtype() == DType::kResource || InfoOf(input).is_ref; }

// Files are left to the caller's thread, which is the one that the session has confined.
bool CanMove(const Node& node) {
  for (const Effect effect : {Effect::kWritesState, Effect::kVisibleOutside, Effect::kMayBlock}) {
    if (node.Has(effect)) return false;
  }
  if (node.def->writes_variables) return false;
  if (!node.def->stateful || node.Is(Trait::kRandom) || node.Is(Trait::kUsesRunState)) return true;
  if (node.Has(Effect::kWritesRunState)) return false;
  return !node.Has(Effect::kReadsState) || IsVariable(node) || (!node.inputs.empty() && IsHandle(node.inputs[0]));
}

// Works on the places of the root's steps. One more place, after them all, stands for the end of the run.
class ForkFinder {
 public:
  ForkFinder(const PlanGraph& graph, const Frames& frames, std::span<const Step> order)
      : origins_(graph),
        end_(static_cast<int>(order.size())),
        place_of_(graph.size(), kNone),
        steps_(order.size() + 1) {
    std::vector<int> place_of_frame(frames.size());
    for (int place = 0; place < end_; ++place) {
      (order[place].node ? place_of_[order[place].node->id] : place_of_frame[order[place].frame]) = place;
      steps_[place].cost = order[place].node ? IsCostly(*order[place].node) : kCostOfLoop;
    }
    for (const auto& node : graph.nodes()) {
      int frame = frames.RunsIn(*node);
      while (frame > 0 && frames.parent(frame) > 0) frame = frames.parent(frame);
      if (frame > 0 && !IsPreloaded(*node)) place_of_[node->id] = place_of_frame[frame];
      if (place_of_[node->id] == kNone) continue;
      Facts& step = steps_[place_of_[node->id]];
      step.can_move &= CanMove(*node);
      if (node->Has(Effect::kReports) || node->Is(Trait::kUsesRunState))
        touchy_.emplace(place_of_[node->id], node.get());
    }
    FindMeetings(graph);
  }

  // Each step from `begin` has the number of its branch, or kNone if it comes before them.
  struct Found {
    int begin;
    std::vector<int> branch_of;
  };

  // Those with the most to gain go first, and no two overlap.
  std::map<int, Found> Find() const {
    std::map<int, std::vector<int>> heads;  // By the step at which they meet.
    for (int place = 0; place < end_; ++place) {
      if (!steps_[place].has_other_readers && steps_[place].cost > 0) heads[steps_[place].meets].push_back(place);
    }
    std::vector<std::vector<int>> candidates;
    for (auto& [meeting, some] : heads) {
      std::ranges::stable_sort(some, std::greater(), [&](int head) { return steps_[head].cost; });
      if (some.size() > 1) candidates.push_back(std::move(some));
    }
    std::ranges::stable_sort(candidates, std::greater(), [&](const auto& some) { return steps_[some[1]].cost; });
    std::map<int, Found> found;
    int64_t budget = kMostPasses * end_;
    for (const std::vector<int>& some : candidates) {
      const int begin = steps_[std::ranges::min(some, {}, [&](int head) { return steps_[head].first; })].first,
                end = std::ranges::max(some) + 1;
      const auto next = found.lower_bound(end);
      if (next != found.begin() && std::prev(next)->first + std::ssize(std::prev(next)->second.branch_of) > begin)
        continue;
      if ((budget -= end - begin) < 0) break;
      if (Found fork = Divide(some, begin, end); IsSafe(fork)) found.emplace(begin, std::move(fork));
    }
    return found;
  }

 private:
  struct Facts {
    int meets = kNone;  // The first step that all paths from this one pass through.
    bool has_other_readers = false;
    bool can_move = true;
    // Of this step and all that lead only to it.
    int64_t cost = 0;
    int first = 0;
  };

  int Meet(int a, int b) const {
    for (int walked = 0; a != b; ++walked) {
      if (walked == kLongestWalk) return end_;
      int& earlier = a < b ? a : b;
      earlier = steps_[earlier].meets;
    }
    return a;
  }

  void FindMeetings(const PlanGraph& graph) {
    std::vector<std::pair<int, int>> edges;
    for (const auto& node : graph.nodes()) {
      ForEachInput(*node, [&](const Node& input) {
        const int from = place_of_[input.id],
                  to = node->op == "_Fetch" || node->op == "_Targets" ? end_ : place_of_[node->id];
        if (from != kNone && from != to) edges.emplace_back(from, to);
      });
    }
    std::ranges::sort(edges, std::greater());
    auto edge = edges.begin();
    for (int place = end_ - 1; place >= 0; --place) {
      Facts& step = steps_[place];
      for (; edge != edges.end() && edge->first == place; ++edge) {
        step.has_other_readers |= step.meets != kNone && step.meets != edge->second;
        step.meets = step.meets == kNone ? edge->second : Meet(step.meets, edge->second);
      }
      if (step.meets == kNone) step.meets = end_;
      step.first = place;
    }
    for (const Facts& step : std::span(steps_).first(end_)) {
      steps_[step.meets].cost += step.cost;
      steps_[step.meets].first = std::min(steps_[step.meets].first, step.first);
    }
    for (const auto& node : graph.nodes()) {
      if (node->op == "_Fetch") fetched_from_.emplace(place_of_[node->id], place_of_[node->inputs[0].op().id()]);
    }
  }

  Found Divide(const std::vector<int>& heads, int begin, int end) const {
    Found fork{begin, std::vector<int>(end - begin, kNone)};
    for (int branch = 0; branch < std::ssize(heads); ++branch) fork.branch_of[heads[branch] - begin] = branch;
    for (int place = end - 1; place >= begin; --place) {
      if (steps_[place].meets < end) fork.branch_of[place - begin] = fork.branch_of[steps_[place].meets - begin];
    }
    // A fetch may stand in the midst of the stretch.
    for (auto fetch = fetched_from_.lower_bound(begin); fetch != fetched_from_.lower_bound(end); ++fetch) {
      if (fetch->second >= begin) fork.branch_of[fetch->first - begin] = fork.branch_of[fetch->second - begin];
    }
    return fork;
  }

  // Only one branch may print or assert, and each may use only the arrays and stacks that it has made.
  bool IsSafe(const Found& fork) const {
    const int end = fork.begin + static_cast<int>(fork.branch_of.size());
    if (!std::all_of(&steps_[fork.begin], &steps_[end], [](const Facts& step) { return step.can_move; })) return false;
    std::optional<int> reporting;
    for (auto each = touchy_.lower_bound(fork.begin); each != touchy_.lower_bound(end); ++each) {
      const Node& node = *each->second;
      const int branch = fork.branch_of[each->first - fork.begin];
      if (node.Has(Effect::kReports) && std::exchange(reporting, branch).value_or(branch) != branch) return false;
      const bool uses_object =
          node.Is(Trait::kUsesRunState) && !node.inputs.empty() && !IsInteger(node.inputs[0].dtype());
      if (!uses_object) continue;
      const Node* maker = origins_.Of(node.inputs[0]);
      const int made = maker ? place_of_[maker->id] : kNone;
      if (made < fork.begin || fork.branch_of[made - fork.begin] != branch) return false;
    }
    return true;
  }

  const Origins origins_;
  const int end_;
  std::vector<int> place_of_;  // By node.
  std::vector<Facts> steps_;
  std::multimap<int, const Node*> touchy_;  // By place.
  std::map<int, int> fetched_from_;
};

void NoteSlots(const Program& program, const Instruction& instruction, Fork& fork, Fork::Branch& branch) {
  fork.releases.insert(fork.releases.end(), instruction.releases.begin(), instruction.releases.end());
  branch.reads.insert(branch.reads.end(), instruction.guards.begin(), instruction.guards.end());
  for (const Operand& input : instruction.call.inputs) branch.reads.push_back(input.slot);
  // A fetch has no outputs, but hands its input on to a slot all the same.
  const size_t outputs = instruction.opcode == Opcode::kForward ? 1 : OutputsOf(instruction);
  for (int i = 0; i < static_cast<int>(outputs); ++i) branch.writes.push_back(instruction.call.first_output + i);
  if (instruction.token != kNoSlot) branch.writes.push_back(instruction.token);
  if (instruction.opcode != Opcode::kLoop) return;
  for (const Stage& stage : program.frames[instruction.frame].stages) {
    for (const Instruction& inner : stage.code) NoteSlots(program, inner, fork, branch);
  }
}

void Tidy(Fork::Branch& branch) {
  for (std::vector<int>* slots : {&branch.reads, &branch.writes}) {
    std::ranges::sort(*slots);
    slots->erase(std::ranges::unique(*slots).begin(), slots->end());
  }
  std::erase_if(branch.reads, [&](int slot) { return std::ranges::binary_search(branch.writes, slot); });
}

}  // namespace

std::vector<Fork> FindForks(const PlanGraph& graph, const Frames& frames, std::span<const Step> order,
                            std::span<const int> starts, const Program& program) {
  const std::vector<Instruction>& code = program.frames[0].stages[0].code;
  std::vector<Fork> forks;
  for (const auto& [begin, found] : ForkFinder(graph, frames, order).Find()) {
    Fork& fork = forks.emplace_back(Fork{starts[begin], starts[begin + found.branch_of.size()]});
    fork.branches.resize(std::ranges::max(found.branch_of) + 1);
    for (int step = begin; const int number : found.branch_of) {
      Fork::Branch& branch = number == kNone ? fork.before.emplace_back() : fork.branches[number];
      for (int place = starts[step++]; place < starts[step]; ++place) {
        branch.code.push_back(place);
        NoteSlots(program, code[place], fork, branch);
      }
    }
    std::ranges::for_each(fork.before, Tidy);
    std::ranges::for_each(fork.branches, Tidy);
  }
  return forks;
}

}  // namespace sluice::internal
