// Finds the frame of each node in one pass: it is that of its inputs, which must agree, and only Enter and Exit change
// it.
#include "session/compiler/analysis/frames.h"

#include <map>

namespace sluice::internal {

Frames::Frames(const PlanGraph& graph) : runs_in_(graph.size()), read_in_(graph.size()) {
  const auto describe = [&](int frame) {
    return frame == 0 ? "outside all loops" : StrCat("in the loop '", name(frame), "'");
  };
  std::map<std::pair<int, std::string>, int> children;
  for (const auto& node : graph.nodes()) {
    const Node* first = nullptr;
    ForEachInput(*node, [&](const Node& input) {
      if (input.flow == Flow::kNextIteration && node->flow != Flow::kMerge) {
        throw InvalidArgument(node->Describe(), " reads ", input.Describe(), ", which only a Merge may");
      }
      if (IsPreloaded(input) || input.flow == Flow::kNextIteration) return;
      if (!first) first = &input;
      if (ReadIn(input) == ReadIn(*first)) return;
      throw InvalidArgument(node->Describe(), " reads both '", first->name, "', which is ", describe(ReadIn(*first)),
                            ", and '", input.name, "', which is ", describe(ReadIn(input)));
    });
    const int frame = runs_in_[node->id] = read_in_[node->id] = first ? ReadIn(*first) : 0;
    if (frame != 0 && (node->op == "_Fetch" || node->op == "_Targets")) {
      throw InvalidArgument("'", first->name, "' is ", describe(frame), ", so it can't be fetched or run by itself");
    }
    if (frame == 0 && (node->flow == Flow::kExit || node->flow == Flow::kNextIteration)) {
      throw InvalidArgument(node->Describe(), " is not in a loop");
    }
    if (node->flow == Flow::kExit) read_in_[node->id] = parent(frame);
    if (node->flow == Flow::kEnter) {
      const auto [child, is_new] =
          children.emplace(std::pair(frame, node->attrs.Get<std::string>("frame_name")), size());
      if (is_new) frames_.push_back({frame, child->first.second});
      read_in_[node->id] = child->second;
    }
  }
  for (const auto& node : graph.nodes()) {
    ForEachInput(*node, [&](const Node& input) {
      if (input.flow != Flow::kNextIteration || RunsIn(input) == RunsIn(*node)) return;
      throw InvalidArgument(node->Describe(), " is ", describe(RunsIn(*node)), ", but its back edge '", input.name,
                            "' is ", describe(RunsIn(input)));
    });
  }
}

}  // namespace sluice::internal
