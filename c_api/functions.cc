// Functions, and making them from graphs.
#include <algorithm>
#include <unordered_set>

#include "c_api/messages.h"
#include "graph/ir/graph_def.h"
#include "graph/schema/infer.h"

using namespace sluice;
using namespace sluice::internal;

namespace {

// An argument's name is in lower case, and starts with a letter.
std::string ArgumentName(std::string_view node) {
  std::string name;
  for (const unsigned char c : node) {
    if (std::isalpha(c) || !name.empty()) name += std::isalnum(c) ? static_cast<char>(std::tolower(c)) : '_';
  }
  return name.empty() ? "unknown" : name;
}

class FunctionWriter {
 public:
  FunctionWriter(const TF_Graph& graph, proto::FunctionDef& message) : graph_(graph), message_(message) {}

  void AddArgument(Output tensor) {
    if (InfoOf(tensor).is_ref)
      throw InvalidArgument("the input '", tensor.name(), "' is a reference, which a function can't take");
    const std::string name = names_.Unique(ArgumentName(tensor.op().name()));
    if (!arguments_.emplace(tensor, name).second)
      throw InvalidArgument("'", tensor.name(), "' is listed twice as an input");
    arguments_.emplace(Output(tensor.op(), -1), name);
    Declare(*message_.mutable_signature()->add_input_arg(), name, tensor);
  }

  // Every node but those that make the arguments.
  std::vector<Operation> OtherNodes() const {
    std::vector<Operation> body;
    for (const Operation op : graph_.graph->operations()) {
      const bool is_argument = arguments_.contains({op, -1});
      if (is_argument && op.num_outputs() > 1)
        throw InvalidArgument("'", op.name(),
                              "' has other outputs than the input that it makes, so list the body's nodes");
      if (!is_argument && !IsInlined(NodeOf(op))) body.push_back(op);
    }
    return body;
  }

  // Comes before the body, so that a result has the name that it asks for.
  void NameResult(Output tensor, const char* wanted) {
    const std::string name = wanted ? wanted : names_.Unique(ArgumentName(tensor.op().name()));
    if (wanted && !names_.Insert(name)) throw InvalidArgument("two arguments are named '", name, "'");
    Declare(*message_.mutable_signature()->add_output_arg(), name, tensor);
  }

  void SetBody(const std::vector<Operation>& body, const std::vector<Output>& results) {
    for (const Operation op : body) nodes_.emplace(op, names_.Unique(op.name()));
    for (const Operation op : body) WriteNode(op);
    for (size_t i = 0; i < results.size(); ++i)
      (*message_.mutable_ret())[message_.signature().output_arg(static_cast<int>(i)).name()] = Edge(results[i]);
  }

  void AddControlResult(Operation op, const char* wanted) {
    const std::string name = wanted ? wanted : op.name();
    message_.mutable_signature()->add_control_output(name);
    (*message_.mutable_control_ret())[name] = NameOf(op);
  }

 private:
  static void Declare(proto::OpDef::ArgDef& arg, const std::string& name, Output tensor) {
    arg.set_name(name);
    arg.set_type(static_cast<proto::DataType>(tensor.dtype()));
  }

  const std::string& NameOf(Operation op) const {
    const auto found = nodes_.find(op);
    if (found == nodes_.end())
      throw InvalidArgument("'", op.name(), "' is neither in the function's body nor one of its inputs");
    return found->second;
  }

  // A function names a tensor by its node, the op's argument, and its place in that.
  std::string Edge(Output tensor) const {
    if (const auto argument = arguments_.find(tensor); argument != arguments_.end()) return argument->second;
    const std::string& name = NameOf(tensor.op());
    const Node& node = AsWritten(ToC(tensor.op()));
    if (FunctionLibrary& library = graph_.graph->impl().library; library.Has(node.op)) {
      const std::vector<std::string>& results = library.Instantiate({node.op, node.attrs}).result_names;
      const std::string& result = results.at(tensor.index());
      return StrCat(name, ':', result, ':', std::count(results.begin(), results.begin() + tensor.index(), result));
    }
    for (const ArgDef& arg : node.def ? node.def->outputs : std::vector<ArgDef>()) {
      const auto [first, count] = OutputsNamed(node, arg.name);
      if (tensor.index() < first + count) return StrCat(name, ':', arg.name, ':', tensor.index() - first);
    }
    throw NotFound("the outputs of ", node.Describe(), " are not known");
  }

  void WriteNode(Operation op) {
    const Node& node = AsWritten(ToC(op));
    proto::NodeDef& def = *message_.add_node_def();
    NodeToProto(node, &def);
    def.set_name(NameOf(op));
    def.clear_input();
    for (const Output input : node.inputs) def.add_input(Edge(input));
    for (const Operation input : node.control_inputs) {
      const auto argument = nodes_.contains(input) ? arguments_.end() : arguments_.find({input, -1});
      def.add_input('^' + (argument != arguments_.end() ? argument->second : NameOf(input)));
    }
    if (!node.def || node.def->stateful) message_.mutable_signature()->set_is_stateful(true);

    const auto places = node.attrs.GetOr<std::vector<std::string>>(kPlaceholders, {});
    def.mutable_attr()->erase(kPlaceholders);
    for (size_t i = 0; node.def && i + 1 < places.size(); i += 2) {
      (*def.mutable_attr())[places[i]].set_placeholder(places[i + 1]);
      auto& declared = *message_.mutable_signature()->mutable_attr();
      if (std::ranges::count(declared, places[i + 1], &proto::OpDef::AttrDef::name) > 0) continue;
      proto::OpDef::AttrDef& attr = *declared.Add();
      attr.set_name(places[i + 1]);
      attr.set_type(TypeName(NotNull(node.def->FindAttr(places[i]), "a placeholder's attribute")));
    }
  }

  const TF_Graph& graph_;
  proto::FunctionDef& message_;
  NameSet names_;
  std::unordered_map<Output, std::string, HandleHash> arguments_;
  std::unordered_map<Operation, std::string, HandleHash> nodes_;
};

proto::FunctionDefLibrary LibraryOf(const TF_Graph* graph) {
  const std::lock_guard guard(NotNull(graph, "graph").adding);
  proto::FunctionDefLibrary library;
  graph->graph->impl().library.ToProto(&library);
  return library;
}

}  // namespace

TF_Function* TF_GraphToFunction(const TF_Graph* graph, const char* name, unsigned char append_hash, int num_opers,
                                const TF_Operation* const* opers, int ninputs, const TF_Output* inputs, int noutputs,
                                const TF_Output* outputs, const char* const* output_names,
                                const TF_FunctionOptions* options, const char* description, TF_Status* status) {
  return TF_GraphToFunctionWithControlOutputs(graph, name, append_hash, num_opers, opers, ninputs, inputs, noutputs,
                                              outputs, output_names, 0, nullptr, nullptr, options, description, status);
}

TF_Function* TF_GraphToFunctionWithControlOutputs(const TF_Graph* graph, const char* name, unsigned char append_hash,
                                                  int num_opers, const TF_Operation* const* opers, int ninputs,
                                                  const TF_Output* inputs, int noutputs, const TF_Output* outputs,
                                                  const char* const* output_names, int ncontrol_outputs,
                                                  const TF_Operation* const* control_outputs,
                                                  const char* const* control_output_names, const TF_FunctionOptions*,
                                                  const char* description, TF_Status* status) {
  return Guarded(status, [&] {
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    auto function = std::make_unique<TF_Function>();
    FunctionWriter writer(*graph, function->definition);
    for (const Output input : Checked(graph, inputs, ninputs, "inputs")) writer.AddArgument(input);
    const std::vector<Output> results = Checked(graph, outputs, noutputs, "outputs");
    for (int i = 0; i < noutputs; ++i) writer.NameResult(results[i], output_names ? output_names[i] : nullptr);
    std::vector<Operation> body = num_opers == -1 ? writer.OtherNodes() : std::vector<Operation>();
    for (const TF_Operation* op : ArrayOf(opers, num_opers == -1 ? 0 : num_opers, "opers"))
      body.push_back(Checked(graph, op));
    writer.SetBody(body, results);
    for (int i = 0; const TF_Operation* op : ArrayOf(control_outputs, ncontrol_outputs, "control_outputs")) {
      writer.AddControlResult(Checked(graph, op), control_output_names ? control_output_names[i++] : nullptr);
    }
    const std::string suffix = append_hash ? StrCat('_', AttrName(ToBinary(function->definition)).hash()) : "";
    function->definition.mutable_signature()->set_name(StrCat(TextOf(name, "name"), suffix));
    if (description) function->definition.mutable_signature()->set_description(description);
    return function.release();
  });
}

TF_Function* TF_FunctionImportFunctionDef(const void* bytes, size_t length, TF_Status* status) {
  return Guarded(status, [&] { return new TF_Function{Parse<proto::FunctionDef>(BytesOf(bytes, length))}; });
}

void TF_DeleteFunction(TF_Function* function) { delete function; }
const char* TF_FunctionName(TF_Function* function) {
  return function ? function->definition.signature().name().c_str() : "";
}

void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def, TF_Status* status) {
  Guarded(status, [&] { FillBuffer(function_def, ToBinary(NotNull(function, "function").definition)); });
}

void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name, const void* bytes, size_t length,
                                  TF_Status* status) {
  Guarded(status, [&] {
    (*NotNull(function, "function").definition.mutable_attr())[std::string(TextOf(name, "name"))] =
        Parse<proto::AttrValue>(BytesOf(bytes, length));
  });
}

void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name, TF_Buffer* value, TF_Status* status) {
  Guarded(status, [&] {
    const auto& attrs = NotNull(function, "function").definition.attr();
    const auto found = attrs.find(std::string(TextOf(name, "name")));
    if (found == attrs.end())
      throw InvalidArgument("the function '", TF_FunctionName(function), "' has no attribute '", name, "'");
    FillBuffer(value, ToBinary(found->second));
  });
}

void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient,
                          TF_Status* status) {
  Guarded(status, [&] {
    proto::FunctionDefLibrary more;
    const std::string& name = (*more.add_function() = NotNull(function, "function").definition).signature().name();
    if (OpRegistry::Global().Has(name)) throw InvalidArgument("a function can't be named '", name, "', since an op is");
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    GraphImpl& impl = graph->graph->impl();
    if (gradient) {
      const std::string& other = (*more.add_function() = gradient->definition).signature().name();
      const std::string known = impl.library.GradientOf(name);
      if (!known.empty() && known != other)
        throw InvalidArgument("the function '", name, "' already has the gradient '", known, "'");
      more.add_gradient()->set_function_name(name);
      more.mutable_gradient(0)->set_gradient_func(other);
    }
    const std::unique_lock lock(impl.mutex);
    impl.library.Add(std::move(more));
  });
}

int TF_GraphNumFunctions(TF_Graph* graph) {
  return Guarded(nullptr, [&] { return LibraryOf(graph).function_size(); });
}

int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status) {
  return Guarded(status, [&] {
    proto::FunctionDefLibrary library = LibraryOf(graph);
    const int count = std::min(room, library.function_size());
    for (int i = 0; TF_Function * &function : ArrayOf(functions, count, "functions"))
      function = new TF_Function{std::move(*library.mutable_function(i++))};
    return count;
  });
}
