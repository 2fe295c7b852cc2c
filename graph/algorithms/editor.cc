#include "graph/algorithms/editor.h"

#include <algorithm>

#include "graph/ir/as_written.h"
#include "graph/schema/infer.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {
namespace {

Operation Append(Graph& graph, Node node) {
  GraphImpl& impl = graph.impl();
  node.id = static_cast<int>(impl.nodes.size());
  node.graph = &graph;
  node.region = impl.regions.root();
  const Node* added = impl.nodes.emplace_back(std::make_unique<Node>(std::move(node))).get();
  impl.by_name.emplace(added->name, added);
  return Operation(added);
}

void Write(Node& node, Attrs attrs) {
  node.attrs = std::move(attrs);
  node.written_attrs = static_cast<int>(node.attrs.size());
}

// TensorFlow refuses a graph in which a node is colocated with one that is absent.
void DropColocation(Node& node, const std::unordered_set<std::string>& kept) {
  constexpr std::string_view kColocation = "loc:@";
  const AttrValue* value = node.attrs.Find("_class");
  if (!value || !value->is<std::vector<std::string>>()) return;
  std::vector<std::string> places = value->get<std::vector<std::string>>();
  const auto is_gone = [&](const std::string& place) {
    return place.starts_with(kColocation) && !kept.contains(place.substr(kColocation.size()));
  };
  if (std::erase_if(places, is_gone) == 0) return;
  Attrs attrs = WrittenAttrs(Operation(&node));
  attrs.Erase("_class");
  if (!places.empty()) attrs.Set("_class", std::move(places));
  Write(node, std::move(attrs));
}

}  // namespace

std::shared_ptr<Graph> DraftOf(const Graph& graph, bool inline_every_call) {
  const GraphImpl& source = graph.impl();
  const std::shared_lock lock(source.mutex);
  std::shared_ptr<Graph> draft = Graph::Create();
  GraphImpl& copy = draft->impl();
  copy.producer = source.producer;
  copy.library = source.library;
  copy.unread_fields = source.unread_fields;
  for (const Node* node : NodesAsWritten(source, inline_every_call)) Append(*draft, *node);
  const auto copy_of = [&](Operation op) { return Operation(copy.by_name.at(op.name())); };
  for (const auto& node : copy.nodes) {
    for (Output& input : node->inputs) input = {copy_of(input.op()), input.index()};
    for (Operation& input : node->control_inputs) input = copy_of(input);
  }
  return draft;
}

Attrs WrittenAttrs(Operation op) {
  const Node& node = NodeOf(op);
  Attrs attrs;
  for (const Attrs::Entry& attr : std::span(node.attrs.begin(), node.written_attrs)) attrs.Set(attr.name, attr.value);
  return attrs;
}

GraphEditor::GraphEditor(Graph& graph) : graph_(graph), impl_(graph.impl()), lock_(impl_.mutex) {}

Node& GraphEditor::Mutable(Operation op) {
  if (impl_.CallOf(NodeOf(op))) throw Unimplemented("'", op.name(), "' calls a function, and so can't be changed");
  return *impl_.nodes[op.id()];
}

Operation GraphEditor::Find(std::string_view name) const {
  const auto found = impl_.by_name.find(name);
  return found == impl_.by_name.end() ? Operation() : Operation(found->second);
}

Output GraphEditor::Find(Output original) const { return {Find(original.op().name()), original.index()}; }

std::vector<Operation> GraphEditor::operations() const {
  std::vector<Operation> all;
  all.reserve(impl_.nodes.size());
  for (const auto& node : impl_.nodes) all.emplace_back(node.get());
  return all;
}

std::string GraphEditor::UniqueName(const std::string& name) const {
  std::string unique = name;
  for (int i = 1; Find(unique); ++i) unique = StrCat(name, "_", i);
  return unique;
}

std::string GraphEditor::UniquePrefix(const std::string& name) const {
  for (int i = 0;; ++i) {
    const std::string prefix = i == 0 ? name + "/" : StrCat(name, "_", i, "/");
    if (std::ranges::none_of(impl_.nodes, [&](const auto& node) { return node->name.starts_with(prefix); })) {
      return prefix;
    }
  }
}

void GraphEditor::SetInput(Operation op, int input, Output source) {
  Node& node = Mutable(op);
  const Output old = op.input(input);
  if (source.dtype() != old.dtype() || !source.shape().CouldBe(old.shape())) {
    throw InvalidArgument("input ", input, " of ", node.Describe(), " is ", old.dtype(), old.shape(), ", but '",
                          source.name(), "' is ", source.dtype(), source.shape());
  }
  node.inputs[input] = source;
  // What followed from the old input's value no longer holds.
  for (const auto& later : std::span(impl_.nodes).subspan(node.id)) {
    if (later->inputs.empty()) continue;
    for (TensorInfo& output : later->outputs) output.value = {};
  }
}

void GraphEditor::AddControlInput(Operation op, Operation input) { Mutable(op).control_inputs.push_back(input); }
void GraphEditor::ClearControlInputs(Operation op) { Mutable(op).control_inputs.clear(); }
void GraphEditor::SetDevice(Operation op, std::string_view device) { Mutable(op).device = device; }
void GraphEditor::SetUnreadFields(Operation op, std::string fields) { Mutable(op).unread_fields = std::move(fields); }

void GraphEditor::SetHeld(Output handle, std::shared_ptr<const TensorInfo> held) {
  Mutable(handle.op()).outputs[handle.index()].held = std::move(held);
}

void GraphEditor::SetAttrs(Operation op, Attrs attrs) {
  Node& node = Mutable(op);
  Node changed{.name = node.name, .op = node.op, .inputs = node.inputs};
  Write(changed, std::move(attrs));
  if (node.def) {
    Bind(changed, *node.def);
    InferOutputs(changed);
    if (!std::ranges::equal(changed.outputs, node.outputs, {}, &TensorInfo::dtype, &TensorInfo::dtype)) {
      throw InvalidArgument("that would change the types of the outputs of ", node.Describe());
    }
    node.outputs = std::move(changed.outputs);
  }
  node.attrs = std::move(changed.attrs);
  node.written_attrs = changed.written_attrs;
}

Output GraphEditor::Add(const std::string& name, std::string_view type, std::vector<Output> inputs, Attrs attrs) {
  if (Find(name)) throw InvalidArgument("the graph has a node named '", name, "' already");
  const Operation op = Append(graph_, {.name = name});
  Become(op, type, std::move(inputs), std::move(attrs));
  return {op, 0};
}

Output GraphEditor::AddConst(const std::string& name, const Tensor& value) {
  const Output constant = Add(name, "Const", {});
  BecomeConst(constant.op(), value);
  return constant;
}

Operation GraphEditor::AddGroup(const std::string& name, std::vector<Operation> steps) {
  const Operation group = Add(name, "NoOp", {}).op();
  Mutable(group).control_inputs = std::move(steps);
  return group;
}

void GraphEditor::Become(Operation op, std::string_view type, std::vector<Output> inputs, Attrs attrs) {
  Node& node = Mutable(op);
  node.op = type;
  node.def = nullptr;
  node.inputs = std::move(inputs);
  Write(node, std::move(attrs));
  if (node.unread_fields.empty()) return;
  proto::NodeDef rest;
  rest.ParseFromString(node.unread_fields);
  rest.clear_experimental_type();  // It describes the old op's outputs.
  node.unread_fields = rest.SerializeAsString();
}

void GraphEditor::BecomeConst(Operation op, const Tensor& value) {
  Become(op, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
}

void GraphEditor::Redirect(const std::unordered_map<Output, Output, HandleHash>& replacements) {
  for (const auto& node : impl_.nodes) {
    for (Output& input : node->inputs) {
      if (const auto found = replacements.find(input); found != replacements.end()) input = found->second;
    }
    for (Operation& input : node->control_inputs) {
      const auto found = replacements.find({input, 0});
      if (found != replacements.end() && input.num_outputs() == 1) input = found->second.op();
    }
  }
}

void GraphEditor::Keep(const std::unordered_set<std::string>& names) {
  for (std::unique_ptr<Node>& node : std::exchange(impl_.nodes, {})) {
    if (!names.contains(node->name)) {
      impl_.by_name.erase(node->name);
      removed_.push_back(std::move(node));
      continue;
    }
    DropColocation(*node, names);
    node->id = static_cast<int>(impl_.nodes.size());
    impl_.nodes.push_back(std::move(node));
  }
}

void GraphEditor::DropUnusedLibrary() {
  const auto names_a_function = [](const Attrs::Entry& attr) { return !CalleesOf(attr.value).empty(); };
  for (const auto& node : impl_.nodes) {
    if (impl_.library.Has(node->op) || std::ranges::any_of(node->attrs, names_a_function)) return;
  }
  impl_.library = {};
}

}  // namespace sluice::internal
