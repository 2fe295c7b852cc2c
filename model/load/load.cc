// The steps of loading a model. They keep one rule: it runs on its own weights, or doesn't load.
#include <algorithm>
#include <filesystem>

#include "graph/ir/graph_def.h"
#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "io/file_policy.h"
#include "io/input_files.h"
#include "model/export/freeze.h"
#include "model/load/container.h"
#include "model/load/locate.h"
#include "model/load/meta_graph.h"
#include "model/load/own_checkpoint.h"
#include "model/load/saved_gradients.h"
#include "session/runtime/session_impl.h"
#include "sluice/checkpoint.h"

namespace sluice::internal {
namespace {

std::string FormatOf(const Container& container) {
  if (container.kind == Container::Kind::kSavedModel) return "SavedModel";
  if (container.kind == Container::Kind::kGraphDef) return "GraphDef";
  return container.meta.collection_def().contains("serving_signatures") ? "SessionBundle" : "MetaGraphDef";
}

SessionOptions SessionOptionsOf(const LoadOptions& options) {
  SessionOptions session = options.session;
  if (!session.files && !options.trusted) session.files.emplace();
  return session;
}

// An export to x.meta keeps its assets in x.assets.
std::string AssetsFolderOf(const ModelImpl& model) {
  const std::string own = std::filesystem::path(model.graph_file).replace_extension(".assets");
  return model.format == "MetaGraphDef" && IsFolder(own) ? own : JoinPath(FolderOf(model.graph_file), "assets");
}

// Empty if there is none. Like the graph it may be a link, so only what has the right form is taken.
std::string KerasMetadataIn(const std::string& folder) {
  const std::string path = JoinPath(folder, kKerasMetadataFile);
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return "";
  std::string bytes = ReadFile(path);
  return bytes.find("_tf_keras_") == std::string::npos ? "" : bytes;
}

std::vector<std::string> UnfreezeIn(proto::GraphDef& graph_def, const LoadOptions& options) {
  const Scope frozen;
  ImportGraphDef(std::move(graph_def), frozen);
  const std::shared_ptr<Graph> draft = DraftOf(*frozen.graph(), /*inline_every_call=*/false);
  std::vector<std::string> names;
  {
    GraphEditor editor(*draft);
    names = Unfreeze(editor, options.unfreeze);
  }
  graph_def = proto::GraphDef();
  ExportGraphDef(*draft, &graph_def);
  return names;
}

// A variable that was a constant has its weights in the graph, unless a checkpoint has newer ones.
SaverLayout LayoutOf(const ModelImpl& model, const CheckpointReader* checkpoint) {
  SaverLayout layout(*model.graph, model.info.restore_op, checkpoint);
  for (VariableKey& key : layout.keys) {
    if (std::ranges::count(model.unfrozen, key.variable.name())) key.required = false;
  }
  return layout;
}

OwnCheckpoint FindOwnCheckpoint(const ModelImpl& model) {
  const SaverLayout layout = LayoutOf(model, nullptr);
  const bool is_needed = layout.NeedsCheckpoint();
  if (!is_needed && layout.keys.empty() && layout.tables.empty()) return {};
  try {
    const OwnCheckpoint own = model.format == "SavedModel" ? CheckpointOfSavedModel(FolderOf(model.graph_file))
                                                           : CheckpointBeside(model.graph_file);
    return is_needed || !own.is_neighbour ? own : OwnCheckpoint();
  } catch (const Error&) {
    if (is_needed) throw;
    return {};
  }
}

// Whether `path` is spelled as something in `folder`.
bool LiesIn(const std::string& path, const std::string& folder) {
  const auto plain = [](const std::string& name) { return std::filesystem::absolute(name).lexically_normal(); };
  return *plain(path).lexically_relative(plain(JoinPath(folder, "."))).begin() != "..";
}

// Lets the model read its own folder, and the checkpoint that the caller named.
void AllowOwnFiles(const ModelImpl& model, const std::string& weights, FilePolicy& files) {
  // A graph that came through a pipe has no folder.
  const std::string folder = JoinPath(FolderOf(model.graph_file), ".");
  if (folder != "/dev/." && !LiesIn(folder, "/dev/fd") && !LiesIn(folder, "/proc")) files.Allow(folder, FileUse::kRead);
  if (!weights.empty()) files.Allow(IsFolder(weights) ? weights : model.checkpoint, FileUse::kRead);
}

// A `checkpoint` file may name any path at all. Links are followed here, since download caches are made of them.
void CheckFoundBeside(const std::string& found, const std::string& named, const FilePolicy* files) {
  if (!files || found.empty() || LiesIn(found, IsFolder(named) ? named : FolderOf(named))) return;
  if (!LiesIn(found, FolderOf(FollowLinks(named)))) files->Check(found, FileUse::kRead);
}

void FindWeights(ModelImpl& model, const std::string& path, const ModelFiles& files, const LoadOptions& options) {
  const FilePolicy* policy = model.session.impl().files();
  if (!options.checkpoint.empty()) {
    model.checkpoint = Checkpoint(options.checkpoint).prefix();
    return CheckFoundBeside(model.checkpoint, options.checkpoint, policy);
  }
  model.lost_weights = files.lost_weights;
  if (model.lost_weights) return;
  try {
    const OwnCheckpoint own = files.checkpoint.empty() ? FindOwnCheckpoint(model) : OwnCheckpoint{files.checkpoint};
    CheckFoundBeside(own.prefix, files.checkpoint.empty() ? files.graph : path, policy);
    if (own.is_neighbour && files.names_checkpoint) {
      throw NotFound("there is no checkpoint '", path, "', though there is a '", files.graph, "'");
    }
    model.checkpoint = own.prefix;
    model.checkpoint_is_neighbour = own.is_neighbour;
  } catch (const Error& error) {
    model.lost_weights = error;
  }
}

void ListInputs(ModelImpl& model) {
  std::vector<std::string> paths = {model.graph_file};
  if (!model.checkpoint.empty()) {
    paths.push_back(model.checkpoint);
    std::ranges::copy(CheckpointFiles(model.checkpoint), std::back_inserter(paths));
  }
  for (const ModelInfo::Asset& asset : model.info.assets) paths.push_back(asset.path);
  for (const std::string& path : paths) {
    if (!IsFile(path)) continue;
    model.info.inputs.push_back(std::filesystem::absolute(path));
    NoteInput(path);
  }
}

std::vector<Feed> AssetFeeds(const ModelInfo& info) {
  std::vector<Feed> feeds;
  feeds.reserve(info.assets.size());
  for (const ModelInfo::Asset& asset : info.assets) feeds.push_back({asset.tensor, Tensor::Scalar(asset.path)});
  return feeds;
}

// An .npz, or what `sluice train` saves. These hold every variable, under its own name if the saver has none for it.
bool IsWrittenBySluice(const CheckpointReader& checkpoint) {
  const auto next = checkpoint.entries().lower_bound("sluice/");
  return checkpoint.goes_by_variable_names() ||
         (next != checkpoint.entries().end() && next->first.starts_with("sluice/"));
}

// An .npz may hold just the variables, and so does a checkpoint of format 1. And as in TensorFlow 2, a checkpoint of
// objects answers only for the objects that it describes.
bool MayLackTable(const CheckpointReader& checkpoint, const SaverLayout& layout, const TableKey& key) {
  if (IsWrittenBySluice(checkpoint)) return true;
  if (!layout.constants.contains(kObjectGraphKey)) return false;
  if (!checkpoint.Find(kObjectGraphKey)) return true;
  return !KeysOfObjects(checkpoint.Read(kObjectGraphKey)).contains(key.keys.substr(0, key.keys.rfind('-')));
}

// The table as the model came with it.
std::optional<TableContents> ReadOwnTable(const ModelImpl& model, const TableKey& key) {
  if (!model.checkpoint.empty()) {
    if (auto contents = ReadTable(key, *CheckpointReader::Open(model.checkpoint))) return contents;
  }
  const std::string own = FindOwnCheckpoint(model).prefix;
  CheckFoundBeside(own, model.graph_file, model.session.impl().files());
  return own.empty() ? std::nullopt : ReadTable(key, *CheckpointReader::Open(own));
}

std::vector<TableContents> ReadTables(ModelImpl& model, const SaverLayout& layout, const CheckpointReader& checkpoint) {
  std::vector<TableContents> tables;
  model.tables_to_keep.clear();
  for (const TableKey& key : layout.tables) {
    const std::string& name = key.table.op().name();
    std::optional<TableContents> contents = ReadTable(key, checkpoint);
    if (!contents && key.is_in_saver && MayLackTable(checkpoint, layout, key)) {
      contents = ReadOwnTable(model, key);
      if (contents && contents->keys.size() > 0) {
        model.notes.push_back(StrCat("'", checkpoint.prefix(), "' has no table '", name, "', so it keeps the model's"));
      }
    }
    if (!contents && key.is_in_saver) {
      throw NotFound("the checkpoint '", checkpoint.prefix(),
                     "' does not fit the graph, so no variable was restored:", "\n  the table ", name, " (as '",
                     key.keys, "'): missing");
    }
    if (!contents) continue;
    tables.push_back(*contents);
    if (!key.is_in_saver) model.tables_to_keep.push_back(*contents);
  }
  return tables;
}

}  // namespace

std::unique_ptr<ModelImpl> ModelImpl::Open(const std::string& path, const LoadOptions& options) {
  const ModelFiles files = LocateModel(path);
  if (files.graph.empty()) {
    throw NotFound("'", files.checkpoint, "' has weights but no graph, as there is no '", files.checkpoint,
                   ".meta'; load the graph, and give this as its checkpoint");
  }
  Container container = Container::Read(files.graph, options.tags);
  const std::shared_ptr<Graph> graph = Graph::Create();
  std::unique_ptr<ModelImpl> model(new ModelImpl{.graph = graph,
                                                 .session = Session(graph, SessionOptionsOf(options)),
                                                 .format = FormatOf(container),
                                                 .graph_file = files.graph,
                                                 .graph_bytes = container.file_bytes});
  try {
    proto::GraphDef& graph_def = *container.meta.mutable_graph_def();
    if (options.unfreeze) model->unfrozen = UnfreezeIn(graph_def, options);
    DeclareSavedGradients(container.meta, *graph);
    ImportGraphDef(std::move(graph_def), Scope(graph), {});
    model->info = ReadMetaGraph(std::move(container.meta), AssetsFolderOf(*model), *graph, model->notes);
  } catch (const Error& error) {
    throw error.WithContext(StrCat("'", files.graph, "'"));
  }
  FindWeights(*model, path, files, options);
  FilePolicy* policy = model->session.impl().files();
  if (policy) AllowOwnFiles(*model, options.checkpoint, *policy);
  if (model->format == "SavedModel") model->info.keras_metadata = KerasMetadataIn(FolderOf(files.graph));
  ListInputs(*model);
  return model;
}

void ModelImpl::Restore() {
  if (lost_weights) throw *lost_weights;
  if (checkpoint.empty()) return;
  const std::unique_ptr<CheckpointReader> reader = CheckpointReader::Open(checkpoint);
  if (!checkpoint_is_neighbour) return RestoreFrom(*reader, /*every_variable=*/false);
  try {
    RestoreFrom(*reader, /*every_variable=*/false);
  } catch (const Error& error) {
    throw Error(error.code(), StrCat(error.message(), "\nIt lies beside '", graph_file, "'. Name the right checkpoint ",
                                     "or, to start from the graph's initialisers, move that to a folder of its own."));
  }
  notes.push_back(StrCat("the weights are those of the folder's latest checkpoint, '", checkpoint, "'"));
}

void ModelImpl::RestoreFrom(const CheckpointReader& reader, bool every_variable) {
  const LoadingFence fence;
  SaverLayout layout = LayoutOf(*this, &reader);
  if (layout.keys.empty() && layout.tables.empty()) {
    notes.push_back(StrCat("the graph has no variables, so the checkpoint '", reader.prefix(), "' is not used"));
    return checkpoint.clear();
  }
  const bool runs_saver = layout.opaque && info.restore_op && !IsWrittenBySluice(reader);
  // The saver's own op answers for the variables that it computes from what it reads.
  if (runs_saver)
    std::erase_if(layout.keys,
                  [](const VariableKey& key) { return key.required && !key.is_in_saver && key.copies.empty(); });
  for (VariableKey& key : layout.keys) key.required = key.required || (every_variable && key.variable.initializer);
  const std::vector<VariableKey> keys = MatchCheckpoint(std::move(layout.keys), reader);
  const std::vector<TableContents> tables = ReadTables(*this, layout, reader);
  if (runs_saver) {
    std::vector<Feed> feeds = AssetFeeds(info);
    feeds.push_back({info.saver_path, Tensor::Scalar(reader.prefix())});
    session.Run(feeds, {}, {info.restore_op});
  }
  RestoreKeys(session, keys, reader, tables);
  for (const TableContents& contents : tables) restored_tables.push_back(contents.table);
}

void ModelImpl::InitializeVariables() {
  const LoadingFence fence;
  std::vector<Variable> empty = graph->variables();
  std::erase_if(empty, [&](const Variable& variable) { return session.IsInitialized(variable); });
  if (empty.empty()) return;
  try {
    session.InitializeVariables();
  } catch (const Error&) {
    for (const Variable& variable : empty) {
      if (!variable.initializer || session.IsInitialized(variable)) continue;
      try {
        session.Run(AssetFeeds(info), {}, {variable.initializer});
      } catch (const Error& error) {
        notes.push_back(StrCat("'", variable.name(), "' has no value, as its initializer failed: ", error.message()));
      }
    }
  }
  for (const Variable& variable : empty) {
    const bool is_weight = checkpoint.empty() ? !variable.local : variable.trainable;
    initialized += int{is_weight && session.IsInitialized(variable)};
  }
}

void ModelImpl::RunInitOp() {
  const LoadingFence fence;
  if (info.init_op) session.Run(AssetFeeds(info), {}, {info.init_op});
  for (const TableContents& contents : std::exchange(tables_to_keep, {})) SetTable(session, contents);
}

void ModelImpl::InitializeTables() {
  RunInitOp();
  if (info.init_op) return;
  const LoadingFence fence;
  std::vector<Output> assets;
  std::vector<Tensor> paths;
  for (const Feed& feed : AssetFeeds(info)) {
    assets.push_back(feed.output);
    paths.push_back(feed.value);
  }
  for (const Operation op : TableInitializers(*graph)) {
    if (std::ranges::count(restored_tables, TableOf(op), &Output::op)) continue;
    std::optional<Callable> fill;
    try {
      fill = session.Prepare(assets, {}, {op});
    } catch (const Error& error) {
      // A run that reads it fails, until the caller has run this node with its feeds.
      notes.push_back(StrCat("the table '", TableOf(op).name(), "' is not filled: ", error.message()));
    }
    if (fill) (*fill)(paths);
  }
}

}  // namespace sluice::internal
