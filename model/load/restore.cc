// The later steps of loading a model, which give it its state. It runs on its own weights, or doesn't load.
#include <algorithm>

#include "io/file_policy.h"
#include "model/load/own_checkpoint.h"
#include "session/runtime/session_impl.h"

namespace sluice::internal {
namespace {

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
