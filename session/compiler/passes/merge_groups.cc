// Joins groups of element-wise nodes and reductions that work on the same large tensors, as in a normalisation, its
// gradient or a recurrent cell, so that those are read once.
//
// Groups and the other nodes stand in an order in which each comes after its inputs. A group looks a little way ahead
// for others to take in. Of what it passes over, all that needs its results moves after it and the rest before, so the
// order stays sound.
#include <algorithm>

#include "session/compiler/analysis/effect_order.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/analysis/loop_stages.h"
#include "session/compiler/passes/element_groups.h"

namespace sluice::internal {
namespace {

constexpr size_t kLookAhead = 48;
// All of a program's inputs and results exist at once.
constexpr int kMostLargeTensors = 12;

// The ways to see a shape as a matrix: bit i is set if its first i axes can be the rows.
using Splits = uint32_t;
constexpr int kMostAxes = 16;

Splits SplitsThatFit(const PartialShape& shape, const PartialShape& full, bool must_be_column = false) {
  if (!shape.has_rank() || shape.rank() > full.rank()) return 0;
  const int missing = full.rank() - shape.rank();
  const auto is_all = [&](int begin, int end, bool ones) {
    for (int axis = begin; axis < end; ++axis) {
      if ((axis < missing ? 1 : shape.dims()[axis - missing]) != (ones ? 1 : full.dims()[axis])) return false;
    }
    return true;
  };
  Splits splits = 0;
  for (int split = 0; split <= full.rank(); ++split) {
    const bool has_rows = is_all(0, split, false), one_column = is_all(split, full.rank(), true);
    const bool fits = (has_rows || is_all(0, split, true)) && (one_column || is_all(split, full.rank(), false));
    splits |= Splits{must_be_column ? has_rows && one_column : fits} << split;
  }
  return splits;
}

// Whether `node` is a reduction whose result no later step can read.
bool EndsAProgram(const Node& node) {
  const std::optional<ProgramStep::Reducing> reducing = ReducingOf(node);
  return reducing && (!reducing->keep_dims || reducing->axes[0] == 0);
}

const PartialShape& FullShape(const Node& last) {
  return ReducingOf(last) ? last.inputs[0].shape() : last.outputs[0].shape;
}

// Those under which `members` can be part of a program over `full`.
Splits SplitsOf(const ElementGroup& members, const PartialShape& full) {
  const Node& last = *members.back();
  if (full.rank() < 1 || full.rank() > kMostAxes) return 0;
  if (const std::optional<ProgramStep::Reducing> reducing = ReducingOf(last)) {
    const int64_t split = reducing->axes[0] == 0 ? reducing->axes.size() : reducing->axes[0];
    return last.inputs[0].shape() == full ? Splits{1} << split : 0;
  }
  Splits splits = SplitsThatFit(last.outputs[0].shape, full, /*must_be_column=*/last.outputs[0].shape != full);
  for (const Node* member : members) {
    for (const Output input : member->inputs) splits &= SplitsThatFit(input.shape(), full);
  }
  return splits;
}

class Merger {
 public:
  Merger(const PlanGraph& graph, const Fusibility& fusibility, const Frames& frames, const Invariance& invariance,
         std::vector<ElementGroup>& groups)
      : fusibility_(fusibility),
        frames_(frames),
        invariance_(invariance),
        cycles_(graph, frames_),
        liveness_(graph, Liveness::Loops::kFollowed),
        effects_(graph),
        units_(graph.size()),
        unit_of_(graph.size()) {
    for (const auto& node : graph.nodes()) unit_of_[node->id] = node->id;
    for (ElementGroup& members : groups) {
      const Node& last = *members.back();
      for (const Node* member : members) unit_of_[member->id] = last.id;
      units_[last.id] = {.group = &members, .full = FullShape(last), .splits = SplitsOf(members, FullShape(last))};
    }
    for (const auto& node : graph.nodes()) {
      if (unit_of_[node->id] == node->id && !IsPreloaded(*node)) order_.push_back(node.get());
    }
  }

  void Run() {
    for (size_t first = 0; first < order_.size();) first += std::max<size_t>(LookAhead(first), 1);
  }

 private:
  // By the id of the node that stands for it in the order.
  struct Unit {
    ElementGroup* group = nullptr;
    PartialShape full;
    Splits splits = 0;
    size_t follows_in_search = 0;  // It needs the results of that search's group, and so comes after it.
  };

  enum class Tie : uint8_t { kNone, kSharesInput, kReads, kMustFollow };

  // Returns how many units the one at `first` took in, and leaves the rest at so many places on.
  size_t LookAhead(size_t first) {
    const Node& seed = *order_[first];
    if (units_[seed.id].splits == 0) return 0;
    ++searches_;
    std::vector<const Node*> before, after;
    size_t taken = 0, end = first + 1;
    for (; end < std::min(order_.size(), first + kLookAhead); ++end) {
      const Node& next = *order_[end];
      const Tie tie = TieOf(next, seed);
      if ((tie == Tie::kSharesInput || tie == Tie::kReads) && TryToJoin(next, seed, tie)) {
        ++taken;
      } else if (tie == Tie::kReads || tie == Tie::kMustFollow) {
        units_[next.id].follows_in_search = searches_;
        after.push_back(&next);
      } else {
        before.push_back(&next);
      }
    }
    if (taken == 0) return 0;
    before.push_back(&seed);
    std::ranges::copy(after, std::ranges::copy(before, order_.begin() + first + taken).out);
    return taken;
  }

  std::span<const Node* const> MembersOf(const Node* const& unit) const {
    const ElementGroup* group = units_[unit->id].group;
    return group ? std::span(*group) : std::span(&unit, 1);
  }

  Tie TieOf(const Node& next, const Node& seed) const {
    Tie tie = Tie::kNone;
    const Unit& growing = units_[seed.id];
    const auto seed_reads = [&](const Node& source) {
      return std::ranges::any_of(fusibility_.consumers().Of(source), [&](const Consumers::Use& use) {
        return unit_of_[use.node->id] == seed.id && !use.is_control();
      });
    };
    const Node* const unit = &next;
    for (const Node* member : MembersOf(unit)) {
      ForEachInput(*member, [&](const Node& source) {
        const int from = unit_of_[source.id];
        if (from == seed.id) {
          tie = std::max(tie, EndsAProgram(source) ? Tie::kMustFollow : Tie::kReads);
        } else if (units_[from].follows_in_search == searches_) {
          tie = Tie::kMustFollow;
        } else if (tie == Tie::kNone && units_[next.id].group && !source.outputs.empty() &&
                   source.outputs[0].shape == growing.full && fusibility_.consumers().Of(source).size() <= kLookAhead &&
                   seed_reads(source)) {
          tie = Tie::kSharesInput;
        }
      });
      if (tie == Tie::kMustFollow) break;
    }
    return tie;
  }

  // Whether the two run just as often, after the same effects, and one is cached or batched only if the other is. Each
  // Exit has a condition of its own, so this also keeps what goes into a loop apart from what comes out of it.
  bool KeepInStep(const Node& a, const Node& b) const {
    const Output of_a = a.output(), of_b = b.output();
    const bool same_stage = !cycles_.CanBeStaged(frames_.RunsIn(a)) || cycles_.GroupOf(a) == cycles_.GroupOf(b) ||
                            (!cycles_.IsOnACycle(a) && !cycles_.IsOnACycle(b));
    return frames_.RunsIn(a) == frames_.RunsIn(b) && same_stage && liveness_.Of(a) == liveness_.Of(b) &&
           invariance_.IsRunInvariant(a) == invariance_.IsRunInvariant(b) &&
           invariance_.IsLoopInvariant(a) == invariance_.IsLoopInvariant(b) && effects_.IsImplied(a, {&of_b, 1}) &&
           effects_.IsImplied(b, {&of_a, 1});
  }

  // Whether a program of `members` is small enough, and keeps no chain of sums from freeing its terms.
  bool IsModest(const ElementGroup& members, const PartialShape& full) const {
    const auto is_member = [&](const Node* node) {
      return std::ranges::binary_search(members, node->id, {}, &Node::id);
    };
    std::vector<Output> inputs;
    int values = 0, large = 0, terms = 0;
    for (const Node* member : members) {
      values += std::max<int>(static_cast<int>(member->inputs.size()) - 1, 1);
      for (const Output input : member->inputs) {
        if (is_member(&NodeOf(input)) && member->op == "AddN" && NodeOf(input).op == "AddN") return false;
        if (is_member(&NodeOf(input)) || std::ranges::count(inputs, input) > 0) continue;
        inputs.push_back(input);
        large += input.shape() == full;
      }
      const std::span<const Consumers::Use> uses = fusibility_.consumers().Of(*member);
      if (member->outputs[0].shape != full || std::ranges::all_of(uses, is_member, &Consumers::Use::node)) continue;
      ++large;
      terms += uses.size() == 1 && uses[0].node->Is(Trait::kSum);
    }
    return values + inputs.size() <= kMostProgramValues && large <= kMostLargeTensors && terms <= 1;
  }

  bool TryToJoin(const Node& next, const Node& seed, Tie tie) {
    Unit &growing = units_[seed.id], &joining = units_[next.id];
    if (joining.splits == 0 || !KeepInStep(next, seed)) return false;
    const bool is_narrower = joining.full != growing.full;
    if (is_narrower && (tie != Tie::kReads ||
                        std::ranges::any_of(*joining.group, [](const Node* n) { return ReducingOf(*n).has_value(); })))
      return false;
    if (growing.group->size() + joining.group->size() > kMostProgramValues) return false;
    const Splits splits = growing.splits & (is_narrower ? SplitsOf(*joining.group, growing.full) : joining.splits);
    ElementGroup members;
    std::ranges::merge(*growing.group, *joining.group, std::back_inserter(members), {}, &Node::id, &Node::id);
    const auto can_move = [&](const Node* member) {
      return fusibility_.CanDelay(*member, next) && fusibility_.CanDelay(*member, seed);
    };
    if (splits == 0 || !std::ranges::all_of(members, can_move) || !IsModest(members, growing.full)) return false;
    for (const Node* member : *joining.group) unit_of_[member->id] = seed.id;
    joining.group->clear();
    *growing.group = std::move(members);
    growing.splits = splits;
    return true;
  }

  const Fusibility& fusibility_;
  const Frames& frames_;
  const Invariance& invariance_;
  const LoopCycles cycles_;
  const Liveness liveness_;
  const EffectOrder effects_;
  std::vector<Unit> units_;
  std::vector<int> unit_of_;  // By node.
  std::vector<const Node*> order_;
  size_t searches_ = 0;
};

}  // namespace

void MergeGroups(const PlanGraph& graph, const Fusibility& fusibility, const Frames& frames,
                 const Invariance& invariance, std::vector<ElementGroup>& groups) {
  if (groups.size() > 1) Merger(graph, fusibility, frames, invariance, groups).Run();
}

}  // namespace sluice::internal
