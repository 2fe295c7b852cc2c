#include "cli/drawing.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/terminal.h"
#include "core/device_spec.h"
#include "graph/ir/node.h"
#include "io/file.h"

namespace sluice::cli {
namespace {

constexpr size_t kMostBoxes = 60, kMostUnscoped = 150, kMostEdgesOfMirror = 3;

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
  return std::ranges::any_of(
      box.nodes, [&](Operation op) { return op.name() == box.name && internal::IsVariable(internal::NodeOf(op)); });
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
    const bool is_alone = open.size() + done.size() < 8;  // It is the whole model, so it must open.
    const bool is_leaf = parts.size() == 1 && parts[0].name == box.name;
    if (is_leaf || StaysFolded(box) || IsDetail(box) ||
        (!is_alone && open.size() + done.size() + parts.size() > kMostBoxes)) {
      done.push_back(std::move(box));
    } else {
      for (Box& part : parts.size() > kMostUnscoped ? InRuns(parts) : parts)
        (parts.size() > kMostUnscoped ? done : open).push_back(part);
    }
  }
  return done;
}

// Graphviz reads backslashes and HTML entities in a label.
std::string Quoted(std::initializer_list<std::string> lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!text.empty()) text += "\\n";
    for (const char c : Printable(line.size() > 100 ? "..." + line.substr(line.size() - 97) : line)) {
      text += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string(1, c);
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

// What a box is most of, leaving aside the ops that only hand values on.
std::string MainOps(const Box& box) {
  if (IsDetail(box)) return "variable";
  const std::set<std::string_view> plumbing = {"Identity", "NoOp", "ReadVariableOp", "Switch", "Merge",
                                               "Enter",    "Exit", "NextIteration",  "Shape",  "Assign"};
  std::map<std::string, int> counts;
  for (const Operation op : box.nodes) counts[op.type()] += box.nodes.size() == 1 || !plumbing.contains(op.type());
  std::vector<std::pair<std::string, int>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.second; });
  std::string text = box.nodes.size() > 1 ? Plural(std::ssize(box.nodes), "node") + ":" : "";
  for (size_t i = 0; i < std::min<size_t>(3, ranked.size()); ++i) text += (text.empty() ? "" : " ") + ranked[i].first;
  return text;
}

class DotWriter {
 public:
  DotWriter(const Graph& graph, const std::map<std::string, std::string>& devices)
      : devices_(devices), box_of_(graph.num_operations(), -1) {
    // Constants, and the nodes that only name them, say little and are many.
    std::vector<Operation> shown, reads;
    for (const Operation op : graph.operations()) {
      const bool names_constant = op.type() == "Identity" && op.num_inputs() == 1 && op.input(0).op().type() == "Const";
      const bool is_read = op.type() == "ReadVariableOp" && op.num_inputs() == 1;
      if (op.type() != "Const" && !names_constant) (is_read ? reads : shown).push_back(op);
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
      // The optimiser leaves many nodes out of a plan, so those that it placed count for more.
      votes[ShortDevice(placed == devices_.end() ? op.device() : placed->second)] += placed == devices_.end() ? 1 : 100;
    }
    const std::string device = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    const int colour = colours_.emplace(device, colours_.size() % 8 + 2).first->second;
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
    for (const auto& [ends, tensors] : edges) ++degrees[ends.first], ++degrees[ends.second];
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
  const internal::Descriptor in(memfd_create("dot", 0)), out(memfd_create("svg", 0));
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

void Draw(const Graph& graph, const std::map<std::string, std::string>& devices, const std::string& path) {
  const std::string dot = DotWriter(graph, devices).Text();
  internal::WriteFile(path, path.ends_with(".dot") ? dot : ToSvg(dot));
}

}  // namespace sluice::cli
