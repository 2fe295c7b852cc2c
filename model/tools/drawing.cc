// Draws a graph in about sixty boxes. It starts with a box for each outermost name scope, and opens the largest for as
// long as its parts still fit. An edge stands for all the tensors that go from one box to another.
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "core/device_spec.h"
#include "graph/ir/node.h"
#include "io/file.h"
#include "sluice/inspect.h"
#include "sluice/op_traits.h"
#include "sluice/text.h"

namespace sluice {
namespace {

using internal::NodeOf;

constexpr size_t kMostBoxes = 60;         // More don't fit a screen.
constexpr size_t kMostUnscoped = 150;     // With more side by side, Graphviz's layout is slow and unreadable.
constexpr size_t kFewestBoxes = 8;        // With fewer, one of them is the whole model, and must open.
constexpr size_t kMostEdgesOfMirror = 3;  // With more, a folded box touches every layer.
constexpr size_t kLongestLine = 100;      // Of a label. A longer name loses its start, which says the least.
constexpr size_t kMostOpsInLabel = 3;
constexpr int kVotesOfPlacedNode =
    100;  // The optimiser leaves many nodes out of a plan, so those in it count for more.
constexpr int kFirstColour = 2, kColours = 8;  // Of Graphviz's scheme pastel19, whose first is an alarming red.

// One node, or several that are folded together.
struct Box {
  std::string name;
  std::vector<Operation> nodes;
};

// The boxes one scope down.
std::vector<Box> Unfold(const Box& box) {
  std::vector<Box> parts;
  std::map<std::string, size_t> places;
  for (const Operation op : box.nodes) {
    const std::string name = op.name().substr(0, op.name().find('/', box.name.empty() ? 0 : box.name.size() + 1));
    const auto [place, is_new] = places.emplace(name, parts.size());
    if (is_new) parts.push_back({name});
    parts[place->second].nodes.push_back(op);
  }
  return parts;
}

// Where a scope has too many parts to show, neighbours in the graph's order share a box.
std::vector<Box> InRuns(const std::vector<Box>& parts) {
  const size_t length = (parts.size() + kMostBoxes - 1) / kMostBoxes;
  std::vector<Box> runs;
  for (size_t first = 0; first < parts.size(); first += length) {
    const auto run = std::span(parts).subspan(first, std::min(length, parts.size() - first));
    Box& box = runs.emplace_back(Box{run.size() > 1 ? StrCat(run.front().name, " to ", run.back().name) : run[0].name});
    for (const Box& part : run) box.nodes.insert(box.nodes.end(), part.nodes.begin(), part.nodes.end());
  }
  return runs;
}

// Optimizers, savers and gradients stay folded: they mirror the model, and would crowd it out.
bool StaysFolded(const Box& box) {
  const std::string_view last = std::string_view(box.name).substr(box.name.rfind('/') + 1);
  const auto updates = [&](Operation op) { return op.name().starts_with(box.name + "/update"); };
  return std::ranges::any_of(box.nodes, updates) || last.starts_with("save") || last.starts_with("gradients") ||
         last.starts_with("Initializer");
}

// A variable with its slots and its initial value.
bool IsDetail(const Box& box) {
  return std::ranges::any_of(box.nodes,
                             [&](Operation op) { return op.name() == box.name && internal::IsVariable(NodeOf(op)); });
}

// Opens the largest scope that still fits, for as long as one does.
std::vector<Box> Fold(std::vector<Operation> nodes) {
  std::vector<Box> open = Unfold({"", std::move(nodes)}), done;
  while (!open.empty()) {
    if (done.empty() && open.size() > kMostUnscoped) return InRuns(open);
    std::swap(*std::ranges::max_element(open, {}, [](const Box& box) { return box.nodes.size(); }), open.back());
    Box box = std::move(open.back());
    open.pop_back();
    std::vector<Box> parts = Unfold(box);
    const size_t others = open.size() + done.size();
    const bool fits = others < kFewestBoxes || others + parts.size() <= kMostBoxes;
    const bool is_leaf = parts.size() == 1 && parts[0].name == box.name;
    if (is_leaf || !fits || StaysFolded(box) || IsDetail(box)) {
      done.push_back(std::move(box));
    } else if (parts.size() > kMostUnscoped) {
      std::ranges::move(InRuns(parts), std::back_inserter(done));
    } else {
      std::ranges::move(parts, std::back_inserter(open));
    }
  }
  return done;
}

// Graphviz reads backslashes and HTML entities in a label.
std::string Quoted(std::initializer_list<std::string> lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!text.empty()) text += "\\n";
    const std::string shown = line.size() > kLongestLine ? "..." + line.substr(line.size() - kLongestLine + 3) : line;
    for (const char c : Printable(shown, "\n")) {
      if (c == '"' || c == '\\') text += '\\';
      text += c;
      if (c == '&') text += "amp;";
    }
  }
  return '"' + text + '"';
}

std::string ShortDevice(const std::string& device) {
  try {
    const auto spec = internal::DeviceSpec::Parse(device);
    return StrCat(spec.type.value_or("CPU"), ':', spec.index.value_or(0));
  } catch (const Error&) {
    return device;
  }
}

// Whether it only routes, stores or measures values, and so says little of what a box computes.
bool IsPlumbing(Operation op) {
  const internal::Node& node = NodeOf(op);
  if (!node.def) return false;
  const bool hands_on = node.Computes("Identity") || node.flow != internal::Flow::kNone;
  const bool only_orders = node.outputs.empty() && !node.def->stateful;
  return hands_on || only_orders || node.Is(Trait::kAssigns) || node.def->reads_only_shapes;
}

// What a box is most of.
std::string MainOps(const Box& box) {
  if (IsDetail(box)) return "variable";
  std::map<std::string, int> counts;
  for (const Operation op : box.nodes) counts[op.type()] += int{box.nodes.size() == 1 || !IsPlumbing(op)};
  std::vector<std::pair<std::string, int>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  std::string text = box.nodes.size() > 1 ? Plural(std::ssize(box.nodes), "node") + ":" : "";
  for (size_t i = 0; i < std::min(kMostOpsInLabel, ranked.size()); ++i)
    text += (text.empty() ? "" : " ") + ranked[i].first;
  return text;
}

class DotWriter {
 public:
  DotWriter(const Graph& graph, const std::map<std::string, std::string>& devices)
      : devices_(devices), box_of_(graph.num_operations(), -1) {
    // Constants, and the nodes that only name them, say little and are many.
    std::vector<Operation> shown, reads;
    for (const Operation op : graph.operations()) {
      const bool is_copy = NodeOf(op).Computes("Identity");
      if (NodeOf(is_copy ? op.input(0).op() : op).Computes("Const")) continue;
      if (NodeOf(op).Computes("ReadVariableOp")) {
        reads.push_back(op);
      } else {
        shown.push_back(op);
      }
    }
    const std::vector<Box> boxes = Fold(std::move(shown));
    for (int i = 0; i < std::ssize(boxes); ++i) AddBox(boxes[i], i);
    for (const Operation read : reads) box_of_[read.id()] = box_of_[read.input(0).op().id()];
    AddEdges(boxes);
    for (const auto& [device, colour] : colours_) {
      text_ += StrCat("  device", colour, " [shape=note, label=", Quoted({device}), ", fillcolor=", colour, "];\n");
    }
  }

  std::string Text() const {
    return "digraph {\n  node [shape=box, style=\"filled,rounded\", colorscheme=pastel19, fontname=sans, "
           "fontsize=11];\n"
           "  edge [color=gray50, fontname=sans, fontsize=9];\n" +
           text_ + "}\n";
  }

 private:
  void AddBox(const Box& box, int index) {
    std::map<std::string, int> votes;
    for (const Operation op : box.nodes) {
      box_of_[op.id()] = index;
      const auto placed = devices_.find(op.name());
      if (placed == devices_.end()) {
        votes[ShortDevice(op.device())] += 1;
      } else {
        votes[ShortDevice(placed->second)] += kVotesOfPlacedNode;
      }
    }
    const std::string device = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    const int colour = colours_.emplace(device, colours_.size() % kColours + kFirstColour).first->second;
    const std::string& name = box.nodes.size() == 1 ? box.nodes[0].name() : box.name;
    const std::string ops = MainOps(box), label = name.ends_with(ops) ? Quoted({name}) : Quoted({name, ops});
    text_ += StrCat("  n", index, " [label=", label, ", fillcolor=", colour, box.nodes.size() > 1 ? ", penwidth=2" : "",
                    "];\n");
  }

  void AddEdges(const std::vector<Box>& boxes) {
    std::map<std::pair<int, int>, std::map<std::string, PartialShape>> edges;  // The tensors from box to box.
    for (int to = 0; to < std::ssize(boxes); ++to) {
      for (const Operation op : boxes[to].nodes) {
        for (const Output input : op.inputs()) {
          const int from = box_of_[input.op().id()];
          if (from >= 0 && from != to) edges[{from, to}].emplace(input.name(), input.shape());
        }
      }
    }
    std::vector<size_t> degrees(boxes.size());
    for (const auto& [ends, tensors] : edges) {
      ++degrees[ends.first];
      ++degrees[ends.second];
    }
    // A saver or an optimizer touches every layer, and its edges would pull the layers side by side.
    std::vector<bool> is_aside(boxes.size());
    for (size_t i = 0; i < boxes.size(); ++i) is_aside[i] = degrees[i] > kMostEdgesOfMirror && StaysFolded(boxes[i]);
    for (const auto& [ends, tensors] : edges) {
      if (is_aside[ends.first] || is_aside[ends.second]) continue;
      const std::string label =
          tensors.size() > 1 ? Plural(std::ssize(tensors), "tensor") : ToString(tensors.begin()->second);
      text_ += StrCat("  n", ends.first, " -> n", ends.second, " [label=", Quoted({" " + label}), "];\n");
    }
  }

  const std::map<std::string, std::string>& devices_;
  std::vector<int> box_of_;  // By node id.
  std::map<std::string, int> colours_;
  std::string text_;
};

std::string ToSvg(const std::string& dot) {
  const internal::Descriptor in(memfd_create("dot", MFD_CLOEXEC)), out(memfd_create("svg", MFD_CLOEXEC));
  const auto path = [](const internal::Descriptor& file) { return StrCat("/proc/self/fd/", file.get()); };
  if (pwrite(in.get(), dot.data(), dot.size(), 0) != std::ssize(dot))
    throw ResourceExhausted("no room for the drawing");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, in.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out.get(), STDOUT_FILENO);
  char program[] = "dot", format[] = "-Tsvg";
  char* const arguments[] = {program, format, nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program, &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw NotFound("drawing needs Graphviz's `dot`: install the package graphviz, or ask for a .dot file");
  int status = 0;
  if (waitpid(child, &status, 0) < 0 || status != 0)
    throw Internal("Graphviz's `dot` failed; ask for a .dot file to see what it was given");
  return internal::ReadFile(path(out));
}

}  // namespace

std::string ToDot(const Graph& graph, const RunPlacement& placement) {
  return DotWriter(graph, placement.device_of).Text();
}

void Draw(const Graph& graph, const std::string& path, const RunPlacement& placement) {
  const std::string dot = ToDot(graph, placement);
  internal::WriteFile(path, path.ends_with(".dot") ? dot : ToSvg(dot));
}

}  // namespace sluice
