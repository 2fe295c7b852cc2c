#include "model/export/export.h"

#include <algorithm>

#include "graph/algorithms/walk.h"
#include "graph/ir/graph_def.h"
#include "io/file.h"
#include "io/message.h"
#include "model/export/destination.h"
#include "model/node_marks.h"
#include "sluice/data.h"

namespace sluice {
namespace internal {
namespace {

std::string Serialized(const google::protobuf::Message& message, const std::string& path) {
  return IsTextMessagePath(path) ? ToText(message) : ToBinary(message);
}

// The variables and mutable tables that the outputs need, or the float constants if there are none.
std::map<std::string, Tensor> WeightsByName(const Session& session, const ModelInfo& info,
                                            const std::vector<Output>& outputs) {
  const Graph& graph = *session.graph();
  const std::vector<Operation> nodes =
      outputs.empty() ? graph.operations() : Ancestors(graph, {outputs.begin(), outputs.end()});
  const std::unordered_set<Operation, HandleHash> needed(nodes.begin(), nodes.end());
  const SaverLayout layout(graph, info.restore_op);
  std::map<std::string, Tensor> weights;
  for (const VariableKey& key : layout.keys) {
    if (!needed.contains(key.variable.handle.op()) || !session.IsInitialized(key.variable)) continue;
    weights[key.variable.name()] = session.GetVariable(key.variable);
  }
  for (const TableKey& key : layout.tables) {
    if (!needed.contains(key.table.op())) continue;
    const TableContents contents = GetTable(session, key.table);
    weights[key.keys] = contents.keys;
    weights[key.values] = contents.values;
  }
  if (!weights.empty()) return weights;
  for (const Operation op : nodes) {
    const Tensor* value = NodeOf(op).Computes("Const") ? op.output().constant() : nullptr;
    if (value && IsFloating(value->dtype()) && value->rank() > 0) weights[op.name()] = *value;
  }
  return weights;
}

std::vector<SavedTensor> WeightsOf(const ExportedModel& model, const Session& session) {
  return model.has_weights() ? TensorsToSave(session, model.weights) : std::vector<SavedTensor>();
}

}  // namespace

ExportKind ContainerAt(const std::string& path) {
  const std::string extension = LowerExtension(path);
  if (extension == ".npz") return ExportKind::kNpz;
  if (extension == ".meta") return ExportKind::kMetaGraph;
  const bool is_graph = (extension == ".pb" || IsTextMessagePath(path)) && BaseName(path) != "saved_model" + extension;
  return is_graph ? ExportKind::kGraphDef : ExportKind::kSavedModel;
}

void WriteGraph(const Graph& graph, const ModelInfo& info, const std::string& path) {
  proto::GraphDef message;
  ExportGraphDef(graph, &message);
  WriteMarks(graph, message);
  GraphDestination(path, info.inputs)
      .Write({.graph = Serialized(message, path), .has_variables = SaverLayout(graph).NeedsCheckpoint()});
}

void ExportModel(const Session& session, const ModelInfo& info, const std::string& path, const ExportOptions& options) {
  const ExportKind kind = ContainerAt(path);
  if (kind == ExportKind::kNpz) {
    CheckIsNoInput(path, info.inputs);
    return WriteNpz(path, WeightsByName(session, info, options.outputs));
  }
  if (kind == ExportKind::kSavedModel) {
    ExportedModel model(session, info, options, kind);
    const std::vector<SavedTensor> weights = WeightsOf(model, session);
    return WriteSavedModel(std::move(model), weights, path, info.inputs);
  }
  const GraphDestination destination(path, info.inputs);
  const ExportedModel model(session, info, options, kind, destination.assets_folder());
  const bool is_meta = kind == ExportKind::kMetaGraph;
  destination.Write({.graph = is_meta ? ToBinary(model.meta) : Serialized(model.meta.graph_def(), path),
                     .has_variables = model.has_weights(),
                     .weights = WeightsOf(model, session),
                     .assets = model.assets,
                     .lists_checkpoint = is_meta});
}

SavedGraph::SavedGraph(const Session& session, const ModelInfo& info, const std::string& folder) {
  const std::string assets = JoinPath(folder, "assets");
  ExportedModel model(session, info, {}, ExportKind::kMetaGraph, assets);
  for (const auto& [name, bytes] : model.assets) {
    const std::string path = JoinPath(assets, name);
    if (HoldsBytes(path, bytes)) continue;
    if (IsFile(path)) throw AlreadyExists("'", path, "' is not this model's '", name, "'; save to another folder");
    WriteFile(path, bytes);
  }
  meta = ToBinary(model.meta);
  weights = std::move(model.weights);
}

}  // namespace internal

void Export(const Session& session, const std::string& path, const ExportOptions& options) {
  internal::ExportModel(session, {}, path, options);
}

}  // namespace sluice
