// Importing GraphDefs.
#include "c_api/import.h"

#include <algorithm>
#include <set>

#include "graph/ir/graph_def.h"
#include "graph/ir/tensor_name.h"

using namespace sluice;
using namespace sluice::internal;

// A node's name, and an output's index or else -1.
using Endpoint = std::pair<std::string, int>;

struct TF_ImportGraphDefOptions {
  std::string prefix, device;
  bool uniquify_names = false, uniquify_prefix = false;
  std::map<Endpoint, TF_Output> input_map;
  std::vector<TF_Operation*> after;
  std::vector<Endpoint> return_outputs, return_operations;
};

struct TF_ImportGraphDefResults {
  std::vector<TF_Output> outputs;
  std::vector<TF_Operation*> operations;
  std::set<Endpoint> missing;
  std::vector<const char*> missing_names;
  std::vector<int> missing_indices;
};

namespace {

std::string Spell(std::string_view node, int index) { return index < 0 ? StrCat('^', node) : StrCat(node, ':', index); }

// Gives the nodes whose names `graph` has new ones, and returns the changes.
std::map<std::string, std::string, std::less<>> RenameTaken(proto::GraphDef& message, const Graph& graph) {
  NameSet names;
  for (const Operation op : graph.operations()) names.Insert(op.name());
  for (const proto::NodeDef& def : message.node()) names.Insert(def.name());
  std::map<std::string, std::string, std::less<>> renamed;
  for (proto::NodeDef& def : *message.mutable_node()) {
    if (graph.FindOperation(def.name())) def.set_name(renamed[def.name()] = names.Unique(def.name()));
  }
  for (proto::NodeDef& def : *message.mutable_node()) {
    for (std::string& input : *def.mutable_input()) {
      const TensorName name = ParseTensorName(input);
      if (const auto found = renamed.find(name.node); found != renamed.end()) input = Spell(found->second, name.index);
    }
    auto& attrs = *def.mutable_attr();
    if (const auto frame = attrs.find("frame_name");
        frame != attrs.end() && graph.impl().regions.HasLoop(frame->second.s())) {
      frame->second.set_s(StrCat(frame->second.s(), '_', graph.num_operations()));
    }
    if (!attrs.contains("_class")) continue;
    for (std::string& group : *attrs["_class"].mutable_list()->mutable_s()) {
      const auto found = group.starts_with("loc:@") ? renamed.find(group.substr(5)) : renamed.end();
      if (found != renamed.end()) group = "loc:@" + found->second;
    }
  }
  return renamed;
}

std::string ChoosePrefix(GraphImpl& graph, const TF_ImportGraphDefOptions& options) {
  std::string prefix = options.prefix;
  if (prefix.ends_with('/')) prefix.pop_back();
  if (prefix.empty() || !options.uniquify_prefix) return prefix;
  if (graph.by_name.contains(prefix)) graph.scope_names.Insert(prefix);
  return graph.scope_names.Unique(prefix);
}

std::unique_ptr<TF_ImportGraphDefResults> Import(TF_Graph* graph, const TF_Buffer* graph_def,
                                                 const TF_ImportGraphDefOptions* given) {
  const TF_ImportGraphDefOptions& options = given ? *given : TF_ImportGraphDefOptions();
  proto::GraphDef message;
  ParseMessage(BytesOf(&NotNull(graph_def, "graph_def")), message, "the GraphDef");
  const std::lock_guard guard(NotNull(graph, "graph").adding);
  std::set<std::string> names;
  if (!options.input_map.empty() || !options.return_outputs.empty() || !options.return_operations.empty()) {
    for (const proto::NodeDef& def : message.node()) names.insert(def.name());
  }
  for (const auto* wanted : {&options.return_outputs, &options.return_operations}) {
    for (const Endpoint& each : *wanted) {
      if (!names.contains(each.first) && !options.input_map.contains(each)) {
        throw InvalidArgument("'", each.first, "' is to be returned, but is not in the GraphDef");
      }
    }
  }

  ImportOptions how{.prefix = ChoosePrefix(graph->graph->impl(), options)};
  const auto renamed = options.uniquify_names && how.prefix.empty() ? RenameTaken(message, *graph->graph)
                                                                    : decltype(RenameTaken(message, *graph->graph))();
  const auto own_name = [&](const std::string& name) { return renamed.contains(name) ? renamed.at(name) : name; };
  auto results = std::make_unique<TF_ImportGraphDefResults>();
  for (const auto& [source, to] : options.input_map) {
    if (!names.contains(source.first)) {
      const Endpoint& kept = *results->missing.insert(source).first;
      results->missing_names.push_back(kept.first.c_str());
      results->missing_indices.push_back(kept.second);
      continue;
    }
    how.input_map[Spell(own_name(source.first), source.second)] =
        source.second < 0 ? Output(Checked(graph, to.oper), -1) : Checked(graph, to);
  }
  ImportSite site{.device = options.device};
  for (TF_Operation* op : options.after) site.after.push_back(Checked(graph, op));
  ImportGraphDef(std::move(message), Scope(graph->graph), how, site);

  const auto imported = [&](const std::string& name) {
    return graph->graph->operation(StrCat(how.prefix, how.prefix.empty() ? "" : "/", own_name(name)));
  };
  for (const Endpoint& each : options.return_outputs) {
    const auto mapped = options.input_map.find(each);
    results->outputs.push_back(mapped != options.input_map.end() ? mapped->second
                                                                 : ToC(imported(each.first).output(each.second)));
  }
  for (const Endpoint& each : options.return_operations) results->operations.push_back(ToC(imported(each.first)));
  return results;
}

void Change(TF_ImportGraphDefOptions* options, FunctionRef<void()> change) noexcept {
  if (options) Guarded(nullptr, change);
}

template <typename T>
void GiveArray(TF_ImportGraphDefResults* results, std::vector<T> TF_ImportGraphDefResults::* array, int* count,
               T** items) {
  if (count) *count = results ? static_cast<int>((results->*array).size()) : 0;
  if (items) *items = results ? (results->*array).data() : nullptr;
}

}  // namespace

void internal::Extend(const std::shared_ptr<Graph>& graph, proto::GraphDef&& message) {
  // The importer takes only whole graphs, so each node that is already there gets a stand-in, which is mapped to it.
  ImportOptions options;
  std::map<std::string, std::string> stand_ins;
  for (proto::NodeDef& def : *message.mutable_node()) {
    for (std::string& input : *def.mutable_input()) {
      const TensorName name = ParseTensorName(input);
      const Operation old = graph->FindOperation(name.node);
      if (!old) continue;
      std::string& stand_in = stand_ins[old.name()];
      if (stand_in.empty()) stand_in = graph->impl().node_names.Unique(old.name() + "/extended");
      options.input_map[input = Spell(stand_in, name.index)] =
          name.index < 0 ? Output(old, -1) : old.output(name.index);
    }
  }
  for (const auto& [name, stand_in] : stand_ins) {
    proto::NodeDef& def = *message.add_node();
    def.set_name(stand_in);
    def.set_op("NoOp");
  }
  ImportGraphDef(std::move(message), Scope(graph), options);
}

void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status) {
  Guarded(status, [&] {
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    proto::VersionDef versions = Parse<proto::GraphDef>(graph->graph->impl().unread_fields).versions();
    versions.set_producer(graph->graph->impl().producer);
    FillBuffer(version_def, ToBinary(versions));
  });
}

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new (std::nothrow) TF_ImportGraphDefOptions; }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  Change(options, [&] { options->prefix = prefix ? prefix : ""; });
}

void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device) {
  Change(options, [&] { options->device = device ? device : ""; });
}

void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char uniquify) {
  Change(options, [&] { options->uniquify_names = uniquify; });
}

void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char uniquify) {
  Change(options, [&] { options->uniquify_prefix = uniquify; });
}

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement) {
  Change(options, [&] { options->input_map[{name ? name : "", index}] = replacement; });
}

void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* replacement) {
  TF_ImportGraphDefOptionsAddInputMapping(options, name, -1, {replacement, -1});
}

void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* oper) {
  Change(options, [&] { options->after.push_back(oper); });
}

void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index) {
  Change(options, [&] { options->return_outputs.emplace_back(name ? name : "", index); });
}

void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name) {
  Change(options, [&] { options->return_operations.emplace_back(name ? name : "", -2); });
}

int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options) {
  return options ? static_cast<int>(options->return_outputs.size()) : 0;
}

int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options) {
  return options ? static_cast<int>(options->return_operations.size()) : 0;
}

void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results) { delete results; }

void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, TF_Output** outputs) {
  GiveArray(results, &TF_ImportGraphDefResults::outputs, count, outputs);
}

void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count, TF_Operation*** opers) {
  GiveArray(results, &TF_ImportGraphDefResults::operations, count, opers);
}

void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indices) {
  GiveArray(results, &TF_ImportGraphDefResults::missing_names, count, names);
  GiveArray(results, &TF_ImportGraphDefResults::missing_indices, count, indices);
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status) {
  Guarded(status, [&] { Import(graph, graph_def, options); });
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options,
                                                            TF_Status* status) {
  return Guarded(status, [&] { return Import(graph, graph_def, options).release(); });
}

void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs, int count,
                                             TF_Status* status) {
  Guarded(status, [&] {
    const int wanted = TF_ImportGraphDefOptionsNumReturnOutputs(options);
    if (count != wanted)
      throw InvalidArgument("the options ask for ", wanted, " outputs, but there is room for ", count);
    const std::span<TF_Output> room = ArrayOf(outputs, count, "outputs");
    std::ranges::copy(Import(graph, graph_def, options)->outputs, room.begin());
  });
}
