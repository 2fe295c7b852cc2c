#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/suggest.h"
#include "graph/build_in.h"
#include "graph/graph_def.h"
#include "graph/infer.h"
#include "graph/order.h"
#include "graph/tensor_name.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

namespace sluice {
namespace internal {
namespace {

constexpr int kLastProducerWithoutScalarShapes = 21;
constexpr int kMaxUnknownOutputs = 1 << 16;

// Builds all the nodes aside, so that a malformed GraphDef leaves the graph as it was.
class Importer {
 public:
  Importer(proto::GraphDef& message, const Scope& scope, const ImportOptions& options, const ImportSite& site)
      : message_(message),
        graph_(scope.graph()->impl()),
        site_(site),
        prefix_(scope.WithPrefix(scope.prefix() + options.prefix).prefix()),
        producer_(message.has_versions() ? message.versions().producer() : message.version()) {
    ReadNodes();
    MapInputs(options.input_map, scope.graph().get());
    for (int i = 0; i < message.node_size(); ++i) Connect(i);
    SortInputsFirst(nodes_);
    for (const auto& node : nodes_) BindOrSetAside(*node);
    for (const auto& node : nodes_) CheckBackEdges(*node);
  }

  std::vector<Operation> Commit() {
    std::vector<Node*> nodes;
    for (const auto& node : nodes_) nodes.push_back(node.get());
    InferAll(nodes);
    // A loop's parent is known only once all its Enter nodes have been seen.
    for (int pass = 0; pass < 2; ++pass) {
      for (Node* node : nodes) graph_.regions.Assign(*node);
    }
    KeepOtherFields();
    graph_.Append(nodes_);
    return std::vector<Operation>(nodes.begin(), nodes.end());
  }

 private:
  void ReadNodes() {
    for (proto::NodeDef& def : *message_.mutable_node()) {
      auto node = std::make_unique<Node>(Node{.name = prefix_ + def.name(), .op = def.op(), .device = def.device()});
      if (def.name().empty()) throw InvalidArgument("a node of op '", def.op(), "' has no name");
      if (!index_.emplace(std::string_view(node->name).substr(prefix_.size()), nodes_.size()).second) {
        throw InvalidArgument("two nodes are named '", def.name(), "'");
      }
      if (graph_.by_name.contains(node->name)) {
        throw InvalidArgument("the graph already has a node named '", node->name, "'; import with a prefix");
      }
      if (node->device.empty()) node->device = site_.device;
      ReadAttrs(def, *node);
      nodes_.push_back(std::move(node));
    }
  }

  void ReadAttrs(proto::NodeDef& def, Node& node) const {
    std::map<std::string_view, proto::AttrValue*> sorted;
    for (auto& [name, value] : *def.mutable_attr()) sorted[name] = &value;
    for (const auto& [name, value] : sorted) {
      try {
        node.attrs.Set(name, AttrFromProto(std::move(*value)));
      } catch (const Error& error) {
        throw error.WithContext(StrCat(node.Describe(), ": attribute '", name, "'"));
      }
    }
    const AttrValue* shape = node.op == "Placeholder" ? node.attrs.Find("shape") : nullptr;
    if (shape && producer_ <= kLastProducerWithoutScalarShapes && *shape == PartialShape()) {
      node.attrs.Set("shape", PartialShape::Unknown());
    }
    if (!prefix_.empty()) PrefixReferences(node.attrs);
    node.written_attrs = static_cast<int>(node.attrs.size());
  }

  // Some attributes name other nodes, or what must not be shared with another import of the same graph.
  void PrefixReferences(Attrs& attrs) const {
    for (const std::string_view name : {"frame_name", "shared_name"}) {
      const AttrValue* value = attrs.Find(name);
      if (value && value->is<std::string>() && *value != "") attrs.Set(name, prefix_ + value->get<std::string>());
    }
    if (const AttrValue* value = attrs.Find("_class"); value && value->is<std::vector<std::string>>()) {
      std::vector<std::string> groups = value->get<std::vector<std::string>>();
      for (std::string& group : groups) {
        if (group.starts_with("loc:@")) group.insert(5, prefix_);
      }
      attrs.Set("_class", std::move(groups));
    }
  }

  Node& Find(std::string_view name, std::string_view wanted_by) {
    if (const auto found = index_.find(name); found != index_.end()) return *nodes_[found->second];
    Suggestion suggestion(name);
    for (const auto& [known, index] : index_) suggestion.Consider(known);
    throw InvalidArgument("'", wanted_by, "' refers to '", name, "', which is not in the GraphDef", suggestion.Hint());
  }

  void MapInputs(const std::map<std::string, Output>& input_map, const Graph* graph) {
    for (const auto& [name, replacement] : input_map) {
      if (!replacement || NodeOf(replacement).graph != graph) {
        throw InvalidArgument("the replacement for '", name, "' is not in the graph that is imported into");
      }
      const TensorName tensor = ParseTensorName(name);
      replacements_[Find(tensor.node, "input_map").output(tensor.index)] =
          tensor.index < 0 ? replacement : Capture(graph_, graph_.building_in, replacement);
    }
  }

  void Connect(int index) {
    Node& node = *nodes_[index];
    proto::NodeDef& def = *message_.mutable_node(index);
    for (const std::string& text : def.input()) {
      const TensorName name = ParseTensorName(text);
      Output input = Find(name.node, node.name).output(name.index);
      if (const auto found = replacements_.find(input); found != replacements_.end()) input = found->second;
      name.index < 0 ? node.control_inputs.push_back(input) : node.inputs.push_back(input);
    }
    if (std::ranges::none_of(node.inputs, IsFresh) && std::ranges::none_of(node.control_inputs, IsFresh)) {
      node.control_inputs.insert(node.control_inputs.end(), site_.after.begin(), site_.after.end());
      PlaceIn(graph_, graph_.building_in, node);
    }
    def.clear_name();
    def.clear_op();
    def.clear_input();
    def.clear_device();
    def.clear_attr();
    node.unread_fields = def.SerializeAsString();
  }

  static bool IsFresh(Operation op) { return NodeOf(op).graph == nullptr; }

  // All the fresh nodes are this importer's own.
  static Node& Mutable(Operation op) { return const_cast<Node&>(NodeOf(op)); }

  // An op that sluice lacks has as many outputs as are read.
  static void CheckExists(const Node& node, Output input) {
    Node& source = Mutable(input);
    if (!source.def && IsFresh(input) && input.index() < kMaxUnknownOutputs) {
      source.outputs.resize(std::max<size_t>(source.outputs.size(), input.index() + 1));
    }
    if (input.index() < std::ssize(source.outputs)) return;
    throw InvalidArgument(node.Describe(), " reads '", input.name(), "', but that node has ", source.outputs.size(),
                          " outputs");
  }

  static void BindOrSetAside(Node& node) {
    const std::vector<Output> inputs = node.inputs;
    for (Output& input : node.inputs) {
      if (ClosesALoop(node, input)) {
        input = {};  // It isn't bound yet.
      } else {
        CheckExists(node, input);
      }
    }
    try {
      const OpDef* op = OpRegistry::Global().Find(node.op);
      if (!op) throw NotFound("sluice has no op '", node.op, "'");
      Bind(node, *op);
    } catch (const Error& error) {
      node.problem = std::make_shared<const Error>(error);
      GuessOutputs(node);
    }
    for (int i = 0; node.def && i < std::ssize(inputs); ++i) {
      if (!node.inputs[i] || !IsFresh(inputs[i]) || InfoOf(inputs[i]).dtype != DType::kInvalid) continue;
      Mutable(inputs[i]).outputs[inputs[i].index()].dtype = InputType(node, i);
    }
    node.inputs = inputs;
  }

  // Input pipelines and Python functions declare their results, which is enough to feed them.
  static void GuessOutputs(Node& node) {
    node.outputs.resize(1);
    for (const std::string_view name : {"output_types", "component_types", "Tout", "dtypes"}) {
      const AttrValue* types = node.attrs.Find(name);
      const bool makes_a_handle = node.op.find("Dataset") != std::string::npos || node.attrs.Find("shared_name");
      if (!types || !types->is<std::vector<DType>>() || makes_a_handle) continue;
      node.outputs.clear();
      for (const DType dtype : types->get<std::vector<DType>>()) node.outputs.push_back({.dtype = dtype});
    }
    const AttrValue* shapes = node.attrs.Find("output_shapes");
    if (node.op.starts_with("IteratorGetNext") && shapes && shapes->is<std::vector<PartialShape>>()) {
      for (size_t i = 0; i < std::min(node.outputs.size(), shapes->list_size()); ++i) {
        node.outputs[i].shape = shapes->get<std::vector<PartialShape>>()[i];
      }
    }
  }

  static void CheckBackEdges(const Node& node) {
    for (const Output input : node.inputs) {
      if (!ClosesALoop(node, input)) continue;
      CheckExists(node, input);
      if (!node.def || !NodeOf(input).def || InfoOf(input).dtype == node.outputs[0].dtype) continue;
      throw InvalidArgument(node.Describe(), " merges ", node.outputs[0].dtype, ", but '", input.name(), "' is ",
                            InfoOf(input).dtype);
    }
  }

  void KeepOtherFields() {
    message_.clear_node();
    const std::string rest = ToBinary(message_);
    const std::unique_lock lock(graph_.mutex);
    // TensorFlow refuses old ops in a graph that claims to be newer, and new ones in a graph that is older.
    graph_.producer = graph_.nodes.empty() ? producer_ : std::min(graph_.producer, producer_);
    if (graph_.unread_fields.find(rest) == std::string::npos) graph_.unread_fields += rest;
  }

  proto::GraphDef& message_;
  GraphImpl& graph_;
  const ImportSite& site_;
  const std::string prefix_;
  const int producer_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::unordered_map<std::string_view, size_t> index_;
  std::unordered_map<Output, Output, HandleHash> replacements_;
};

}  // namespace

std::vector<Operation> ImportGraphDef(proto::GraphDef&& message, const Scope& scope, const ImportOptions& options,
                                      const ImportSite& site) {
  return Importer(message, scope, options, site).Commit();
}

std::vector<Operation> ImportGraphDef(std::string_view bytes, const Scope& scope, const ImportOptions& options,
                                      const ImportSite& site) {
  proto::GraphDef message;
  ParseMessage(bytes, message, "the GraphDef");
  return ImportGraphDef(std::move(message), scope, options, site);
}

}  // namespace internal

std::shared_ptr<Graph> Graph::FromGraphDef(std::string_view bytes) {
  const Scope scope;
  scope.Import(bytes);
  return scope.graph();
}

}  // namespace sluice
