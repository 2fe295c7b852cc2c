#include "model/export/export.h"

#include <algorithm>
#include <filesystem>

#include "graph/algorithms/walk.h"
#include "graph/ir/graph_def.h"
#include "graph/ir/node.h"
#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "io/file_policy.h"
#include "io/message.h"
#include "io/text.h"
#include "model/export/freeze.h"
#include "model/export/meta_writer.h"
#include "model/load/meta_graph.h"
#include "session/runtime/session_impl.h"
#include "sluice/data.h"

namespace sluice {
namespace internal {
namespace {

// Turns a session's graph into the MetaGraphDef that ExportOptions describes.
class Exporter {
 public:
  Exporter(const Session& session, const ModelInfo& info, const ExportOptions& options)
      : session_(session),
        graph_(*session.graph()),
        info_(info),
        options_(options),
        meta_(info.stored ? *info.stored : proto::MetaGraphDef()),
        editor_(Filled()) {
    for (const auto& [name, tensor] : options.inputs) cut_.push_back(tensor);
    std::vector<Operation> nodes = Prune();
    for (const Variable& variable : graph_.variables()) {
      if (HoldsAssetPath(variable)) std::erase(nodes, variable.handle.op());
    }
    Freeze(editor_, nodes, options.freeze ? &session : nullptr);
    AddPlaceholders();
    if (!whole_) editor_.DropUnusedLibrary();
    if (options.freeze) {
      for (proto::NodeDef& node : *editor_.graph().mutable_node()) node.clear_device();
    }
    StoreTables();
    ChooseSaver();
    WriteCollections(graph_, keys_, whole_, editor_, meta_);
    WriteSignatures();
    std::ranges::copy_if(info.assets, std::back_inserter(assets_), [&](auto& asset) { return Has(asset.tensor); });
    WriteInitialization(assets_, InitOp(), meta_);
    meta_.clear_object_graph_def();  // It describes Python objects, and we hold only a part of it.
    meta_.mutable_meta_info_def()->clear_stripped_op_list();
    meta_.mutable_meta_info_def()->clear_tensorflow_version();  // TensorFlow 2 refuses old ones, such as "0.12.head".
    meta_.mutable_meta_info_def()->clear_tensorflow_git_version();
    meta_.mutable_meta_info_def()->set_stripped_default_attrs(true);
  }

  proto::MetaGraphDef& meta() { return meta_; }
  const std::vector<VariableKey>& keys() const { return keys_; }

  // Only a SavedModel's loader feeds assets their paths. Elsewhere the graph has to know where they are.
  void PointAtAssets(const std::string& folder) {
    CopyAssets(folder);
    for (const ModelInfo::Asset& asset : assets_) {
      const Tensor path = Tensor::Scalar(std::filesystem::absolute(asset.path).lexically_normal().string());
      GraphEditor::Become(*editor_.Find(asset.tensor.op().name()), "Const", {},
                          {{"dtype", path.dtype()}, {"value", path}});
    }
    if (BaseName(folder) != "assets") WriteInitialization({}, init_op_, meta_);  // Where our loader looks for them.
  }

  void WriteSavedModel(const std::string& folder, bool text) {
    if (meta_.signature_def().empty()) AddDefaultSignature();
    if (meta_.meta_info_def().tags().empty()) meta_.mutable_meta_info_def()->add_tags("serve");
    MakeFolders(JoinPath(folder, "variables"));
    CopyAssets(JoinPath(folder, "assets"));
    proto::SavedModel saved;
    saved.set_saved_model_schema_version(1);
    *saved.add_meta_graphs() = std::move(meta_);
    const std::string prefix = JoinPath(folder, "variables/variables");
    WriteWithWeights(JoinPath(folder, text ? "saved_model.pbtxt" : "saved_model.pb"), saved, prefix);
    if (keys_.empty()) RemoveCheckpoint(prefix);
    RemoveIfPresent(JoinPath(folder, text ? "saved_model.pb" : "saved_model.pbtxt"));
  }

  // Neither replaces what was there until the disk has taken both.
  void WriteWithWeights(const std::string& path, const google::protobuf::Message& graph, const std::string& prefix) {
    OutputFile file(path);
    file.Write(IsTextMessagePath(path) ? ToText(graph) : ToBinary(graph));
    file.Sync();
    if (!keys_.empty()) WriteBundle(prefix, TensorsToSave(session_, keys_));
    file.Commit();
  }

 private:
  // An asset may be a link to a file that the model was never given.
  std::string ReadAsset(const std::string& path) const {
    const FileFence fence(session_.impl().files());
    return ReadFile(path);
  }

  void CopyAssets(const std::string& folder) {
    for (ModelInfo::Asset& asset : assets_) {
      const std::string copy = JoinPath(folder, BaseName(asset.path));
      if (IsFile(asset.path)) WriteFile(copy, ReadAsset(std::exchange(asset.path, copy)));
    }
  }

  // Pruning, cutting and freezing all have to see inside functions.
  proto::GraphDef& Filled() {
    const bool edits = options_.freeze || !options_.outputs.empty() || !options_.inputs.empty();
    ExportGraphDef(graph_, meta_.mutable_graph_def(), /*inline_every_call=*/edits);
    return *meta_.mutable_graph_def();
  }

  const std::map<std::string, SignatureDef>& signatures() const {
    return options_.signatures.empty() ? info_.signatures : options_.signatures;
  }

  std::string NameOf(Output tensor) const {
    for (const auto& [name, replaced] : options_.inputs) {
      if (replaced == tensor) return name + ":0";
    }
    return tensor.index() < 0 ? tensor.op().name() : tensor.name();
  }
  bool Has(Output tensor) const { return editor_.Find(NodeNameOf(NameOf(tensor))) != nullptr; }

  // TensorFlow 2 keeps one in a variable, which stays so in a frozen graph, since the path is given when it loads.
  bool HoldsAssetPath(const Variable& variable) const {
    return variable.initializer && variable.initializer.num_inputs() == 2 &&
           std::ranges::count(info_.assets, variable.initializer.input(1), &ModelInfo::Asset::tensor) > 0;
  }
  bool StaysVariable(const Variable& variable) const { return !options_.freeze || HoldsAssetPath(variable); }

  // Removes what the outputs don't need, and returns the rest.
  std::vector<Operation> Prune() {
    std::vector<Output> outputs = options_.outputs;
    if (outputs.empty() && options_.freeze) {
      for (const auto& [name, signature] : signatures()) {
        for (const auto& [key, tensor] : signature.outputs) outputs.push_back(tensor);
      }
      if (outputs.empty()) throw InvalidArgument("to freeze a model that has no signatures, name its outputs");
    }
    whole_ = outputs.empty();
    if (whole_) return graph_.operations();

    std::vector<Operation> roots(outputs.begin(), outputs.end()), nodes;
    const std::vector<Variable> variables = graph_.variables();
    const std::vector<Operation> fillers = TableInitializers(graph_);
    std::unordered_set<std::string> names;
    // Variables and tables bring their initializers, which may bring more of them.
    for (size_t before = -1; before != nodes.size();) {
      before = nodes.size();
      nodes = Ancestors(graph_, roots, cut_);
      for (const Operation op : nodes) names.insert(op.name());
      for (const Variable& variable : variables) {
        if (StaysVariable(variable) && variable.initializer && names.contains(variable.name()))
          roots.push_back(variable.initializer);
      }
      for (const Operation op : fillers) {
        if (names.contains(TableOf(op).name())) roots.push_back(op);
      }
    }
    editor_.Keep(names);
    return nodes;
  }

  void AddPlaceholders() {
    if (options_.inputs.empty()) return;
    whole_ = false;
    std::unordered_map<std::string, std::string> renamed;
    for (const auto& [name, tensor] : options_.inputs) {
      const Attrs attrs = {{"dtype", tensor.dtype()}, {"shape", tensor.shape()}};
      proto::NodeDef* same = editor_.Find(name);
      if (same && name == tensor.op().name() && tensor.op().num_outputs() == 1) {
        same->clear_input();
        GraphEditor::Become(*same, "Placeholder", {}, attrs);
      } else {
        editor_.Add(name, "Placeholder", {}, attrs);
      }
      renamed[tensor.name()] = name;
      if (tensor.index() == 0) renamed[tensor.op().name()] = name;
      if (tensor.op().num_outputs() == 1) renamed["^" + tensor.op().name()] = "^" + name;
    }
    for (proto::NodeDef& node : *editor_.graph().mutable_node()) {
      for (std::string& input : *node.mutable_input()) {
        if (const auto found = renamed.find(input); found != renamed.end()) input = found->second;
      }
    }
  }

  // What the mutable tables that the graph's saver covers hold now becomes constants, which the init op loads.
  void StoreTables() {
    const std::vector<Operation> fillers = TableInitializers(graph_);
    std::unordered_set<Operation, HandleHash> seen;
    for (const Operation op : graph_.operations()) {
      if (!op.is_supported() || !op.type().starts_with("LookupTableExport")) continue;
      const Operation table = TableOf(op);
      if (!table.type().starts_with("Mutable") || !editor_.Find(table.name()) || !seen.insert(table).second) continue;
      const std::vector<Tensor> contents = const_cast<Session&>(session_).Run({}, op.outputs());
      for (const Operation earlier : fillers) {
        proto::NodeDef* node = TableOf(earlier) == table ? editor_.Find(earlier.name()) : nullptr;
        if (node) GraphEditor::Become(*node, "NoOp", {});
      }
      const std::string name = editor_.UniqueName(table.name() + "/contents");
      std::string keys = editor_.AddConst(name + "/keys", contents[0]).name();
      if (contents[0].rank() > 1) {  // TensorFlow takes a dense table's keys only if it can't see their shape.
        const Attrs attrs = {{"dtype", contents[0].dtype()}, {"shape", PartialShape::Unknown()}};
        keys = editor_.Add(name + "/buckets", "PlaceholderWithDefault", {keys}, attrs).name();
      }
      editor_.Add(name, op.type().ends_with("V2") ? "LookupTableImportV2" : "LookupTableImport",
                  {table.name(), keys, editor_.AddConst(name + "/values", contents[1]).name()},
                  {{"Tin", contents[0].dtype()}, {"Tout", contents[1].dtype()}});
      table_loaders_.push_back("^" + name);
    }
  }

  // The graph's own saver serves if it covers just these variables, in the format that we write.
  void ChooseSaver() {
    const SaverLayout layout(graph_, info_.restore_op);
    for (const VariableKey& key : layout.keys) {
      const proto::NodeDef* node = editor_.Find(key.variable.name());
      const bool wanted = key.required || session_.IsInitialized(key.variable);
      if (wanted && node && node->op() == key.variable.handle.op().type()) keys_.push_back(key);
    }
    const bool covers = whole_ && info_.restore_op && info_.save_op && layout.reads_v2 && !layout.opaque &&
                        !layout.has_object_graph && std::ranges::all_of(keys_, &VariableKey::required);
    if (keys_.empty()) {
      meta_.clear_saver_def();
    } else if (!covers) {
      *meta_.mutable_saver_def() = AddSaver(editor_, keys_);
    }
  }

  // Of a pruned graph's signatures, what is left.
  void WriteSignatures() {
    meta_.clear_signature_def();
    for (auto [name, signature] : signatures()) {
      const auto is_gone = [&](const auto& entry) { return !Has(entry.second); };
      std::erase_if(signature.inputs, is_gone);
      if (std::erase_if(signature.outputs, is_gone) > 0 && signature.outputs.empty()) continue;
      AddSignature(name, signature);
    }
  }

  void AddSignature(const std::string& name, SignatureDef signature) {
    std::vector<Operation> roots;
    for (const auto& [key, tensor] : signature.outputs) roots.push_back(tensor.op());
    for (const Operation op : cut_.empty() ? std::vector<Operation>() : Ancestors(graph_, roots, cut_)) {
      for (const auto& [key, tensor] : options_.inputs) {
        const auto is_listed = [&, &tensor = tensor](const auto& entry) { return entry.second == tensor; };
        if (std::ranges::count(op.inputs(), tensor) && std::ranges::none_of(signature.inputs, is_listed)) {
          signature.inputs[key] = tensor;
        }
      }
    }
    (*meta_.mutable_signature_def())[name] = SignatureToProto(signature, [&](Output tensor) { return NameOf(tensor); });
  }

  void AddDefaultSignature() {
    SignatureDef signature;
    for (const Output output : options_.outputs) {
      signature.outputs[output.index() > 0 ? output.name() : output.op().name()] = output;
    }
    for (const Operation op : Ancestors(graph_, {options_.outputs.begin(), options_.outputs.end()}, cut_)) {
      if (op.type() == "Placeholder" || op.type() == "PlaceholderV2") signature.inputs[op.name()] = op.output();
    }
    if (!signature.outputs.empty()) AddSignature("serving_default", signature);
  }

  // The model's own, if the graph still has it. Otherwise one for the tables and local variables that it has.
  const std::string& InitOp() {
    const bool has_own = info_.init_op && editor_.Find(info_.init_op.name());
    if (has_own && table_loaders_.empty()) return init_op_ = info_.init_op.name();
    std::vector<Operation> steps = has_own ? std::vector{info_.init_op} : TableInitializers(graph_);
    for (const Variable& variable : graph_.variables()) {
      if (variable.local && variable.initializer && StaysVariable(variable) && !has_own)
        steps.push_back(variable.initializer);
    }
    std::vector<std::string> inputs = table_loaders_;
    for (const Operation op : steps) {
      if (editor_.Find(op.name())) inputs.push_back("^" + op.name());
    }
    if (!inputs.empty()) init_op_ = editor_.Add(editor_.UniqueName("init_all_tables"), "NoOp", inputs).name();
    return init_op_;
  }

  const Session& session_;
  const Graph& graph_;
  const ModelInfo& info_;
  const ExportOptions& options_;
  proto::MetaGraphDef meta_;
  GraphEditor editor_;
  std::vector<Output> cut_;
  bool whole_ = true;
  std::vector<VariableKey> keys_;
  std::vector<ModelInfo::Asset> assets_;
  std::vector<std::string> table_loaders_;
  std::string init_op_;
};

// The variables that the outputs need, or the float constants if there are none.
void WriteWeightsNpz(const Session& session, const std::string& path, const ExportOptions& options) {
  const Graph& graph = *session.graph();
  const std::vector<Operation> nodes =
      options.outputs.empty() ? graph.operations() : Ancestors(graph, {options.outputs.begin(), options.outputs.end()});
  const std::unordered_set<Operation, HandleHash> needed(nodes.begin(), nodes.end());
  std::map<std::string, Tensor> weights;
  for (const Variable& variable : graph.variables()) {
    if (variable.local || !needed.contains(variable.handle.op()) || !session.IsInitialized(variable)) continue;
    weights[variable.name()] = session.GetVariable(variable);
  }
  for (const Operation op : weights.empty() ? nodes : std::vector<Operation>()) {
    const Tensor* value = op.type() == "Const" && op.is_supported() ? op.output().constant() : nullptr;
    if (value && IsFloating(value->dtype()) && value->rank() > 0) weights[op.name()] = *value;
  }
  WriteNpz(path, weights);
}

}  // namespace

ExportKind ContainerAt(const std::string& path) {
  const std::string extension = LowerExtension(path);
  if (extension == ".npz") return ExportKind::kNpz;
  if (extension == ".meta") return ExportKind::kMetaGraph;
  const bool is_graph = (extension == ".pb" || IsTextMessagePath(path)) && BaseName(path) != "saved_model" + extension;
  return is_graph ? ExportKind::kGraphDef : ExportKind::kSavedModel;
}

void WriteGraph(const Graph& graph, const std::string& path) {
  proto::GraphDef message;
  ExportGraphDef(graph, &message);
  WriteMessage(path, message);
}

void ExportModel(const Session& session, const ModelInfo& info, const std::string& path, const ExportOptions& options) {
  const ExportKind kind = ContainerAt(path);
  if (kind == ExportKind::kNpz) return WriteWeightsNpz(session, path, options);
  Exporter exporter(session, info, options);
  if (kind == ExportKind::kSavedModel) {
    const bool names_file = BaseName(path).starts_with("saved_model.pb");
    return exporter.WriteSavedModel(names_file ? FolderOf(path) : path, names_file && IsTextMessagePath(path));
  }
  const std::string prefix = path.substr(0, path.rfind('.'));
  exporter.PointAtAssets(prefix + ".assets");
  if (kind == ExportKind::kGraphDef) return exporter.WriteWithWeights(path, exporter.meta().graph_def(), prefix);
  exporter.WriteWithWeights(path, exporter.meta(), prefix);
  if (!exporter.keys().empty()) RecordCheckpoint(prefix);
}

SavedGraph::SavedGraph(const Session& session, const ModelInfo& info, const std::string& folder) {
  const ExportOptions whole;
  Exporter exporter(session, info, whole);
  exporter.PointAtAssets(JoinPath(folder, "assets"));
  meta = ToBinary(exporter.meta());
  keys = exporter.keys();
}

}  // namespace internal

void Export(const Session& session, const std::string& path, const ExportOptions& options) {
  internal::ExportModel(session, {}, path, options);
}

}  // namespace sluice
