#include <algorithm>
#include <filesystem>

#include "graph/ir/graph_def.h"
#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "io/file_policy.h"
#include "io/text.h"
#include "model/export/export.h"
#include "model/export/freeze.h"
#include "model/load/container.h"
#include "model/load/locate.h"
#include "model/load/meta_graph.h"
#include "model/load/saved_gradients.h"
#include "model/weights.h"
#include "session/runtime/session_impl.h"
#include "sluice/checkpoint.h"

namespace sluice {
namespace internal {
namespace {

template <typename Map>
std::vector<std::string> KeysOf(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

std::string FormatOf(const Container& container) {
  if (container.kind == Container::Kind::kSavedModel) return "SavedModel";
  if (container.kind == Container::Kind::kGraphDef) return "GraphDef";
  return container.meta.collection_def().contains("serving_signatures") ? "SessionBundle" : "MetaGraphDef";
}

// The checkpoint that goes with a graph's file by its name. Failing that, the folder's latest, if it fits.
std::string CheckpointBeside(const ModelImpl& model) {
  const std::string folder = FolderOf(model.graph_file);
  if (model.format == "SavedModel") {
    const std::string prefix = JoinPath(folder, "variables/variables");
    if (!FindCheckpoint(prefix) && IsFolder(FolderOf(prefix)) && !ListFolder(FolderOf(prefix)).empty()) {
      throw NotFound("the SavedModel has lost the index of its weights, '", prefix, ".index'");
    }
    return FindCheckpoint(prefix).value_or("");
  }
  const std::string stem = std::filesystem::path(model.graph_file).replace_extension();
  if (IsFile(stem + ".index") || !IsFolder(stem)) {
    if (const auto prefix = FindCheckpoint(stem)) return *prefix;
  }
  try {
    const Checkpoint latest(folder.empty() ? "." : folder);
    const SaverLayout layout(*model.graph, model.info.restore_op);
    return MatchCheckpoint(layout.keys, latest.impl()).empty() ? "" : latest.prefix();
  } catch (const Error& error) {
    // It may well hold the weights, and initial values would give wrong answers.
    if (error.code() == Code::kDataLoss) throw;
    return "";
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
void CheckFoundBeside(const std::string& found, const std::string& named, const FilePolicy& files) {
  if (found.empty() || LiesIn(found, IsFolder(named) ? named : FolderOf(named))) return;
  files.Check(found, FileUse::kRead);
}

std::vector<Feed> AssetFeeds(const ModelInfo& info) {
  std::vector<Feed> feeds;
  feeds.reserve(info.assets.size());
  for (const ModelInfo::Asset& asset : info.assets) feeds.push_back({asset.tensor, Tensor::Scalar(asset.path)});
  return feeds;
}

Callable PlanSignature(Session& session, const SignatureDef& signature) {
  std::vector<Output> feeds, fetches;
  std::vector<Operation> targets;
  for (const auto& [key, input] : signature.inputs) feeds.push_back(input);
  for (const auto& [key, output] : signature.outputs) {
    output.index() < 0 ? targets.push_back(output.op()) : fetches.push_back(output);
  }
  return session.Prepare(feeds, fetches, targets);
}

}  // namespace

std::unique_ptr<ModelImpl> ModelImpl::Open(const std::string& path, const LoadOptions& options,
                                           const std::function<bool(const std::string&, int)>& unfreeze) {
  const ModelFiles files = LocateModel(path);
  if (files.graph.empty()) {
    throw NotFound("'", files.checkpoint, "' has weights but no graph, as there is no '", files.checkpoint,
                   ".meta'; load the graph, and give this as its checkpoint");
  }
  Container container = Container::Read(files.graph, options.tags);
  const std::shared_ptr<Graph> graph = Graph::Create();
  std::unique_ptr<ModelImpl> model(new ModelImpl{.graph = graph,
                                                 .session = Session(graph, options.session),
                                                 .format = FormatOf(container),
                                                 .graph_file = files.graph,
                                                 .graph_bytes = container.file_bytes});
  proto::GraphDef& graph_def = *container.meta.mutable_graph_def();
  const size_t unfrozen = unfreeze ? Unfreeze(graph_def, unfreeze) : 0;
  try {
    DeclareSavedGradients(container.meta, *graph);
    ImportGraphDef(std::move(graph_def), Scope(graph), {});
    model->info = ReadMetaGraph(std::move(container.meta), FolderOf(files.graph), *graph, model->notes);
  } catch (const Error& error) {
    throw error.WithContext(StrCat("'", files.graph, "'"));
  }
  model->checkpoint = options.checkpoint.empty() ? files.checkpoint : Checkpoint(options.checkpoint).prefix();
  if (model->checkpoint.empty() && (model->info.restore_op || graph->variables().size() > unfrozen)) {
    model->checkpoint = CheckpointBeside(*model);
  }
  if (FilePolicy* policy = model->session.impl().files()) {
    if (!files.checkpoint.empty()) CheckFoundBeside(files.checkpoint, path, *policy);
    CheckFoundBeside(model->checkpoint, options.checkpoint.empty() ? files.graph : options.checkpoint, *policy);
    AllowOwnFiles(*model, options.checkpoint, *policy);
  }
  return model;
}

void ModelImpl::Restore() {
  if (checkpoint.empty()) return;
  const std::unique_ptr<CheckpointReader> reader = CheckpointReader::Open(checkpoint);
  const SaverLayout layout(*graph, info.restore_op);
  const std::vector<VariableKey> keys = MatchCheckpoint(layout.keys, *reader);
  if (layout.keys.empty() && !layout.opaque) {
    notes.push_back(StrCat("the graph has no variables, so the checkpoint '", checkpoint, "' is not used"));
    checkpoint.clear();
  }
  if (!layout.opaque) return RestoreKeys(session, keys, *reader);
  std::vector<Feed> feeds = AssetFeeds(info);
  feeds.push_back({info.saver_path, Tensor::Scalar(checkpoint)});
  session.Run(feeds, {}, {info.restore_op});
}

void ModelImpl::InitializeVariables() {
  std::vector<Variable> empty = graph->variables();
  std::erase_if(empty, [&](const Variable& variable) { return session.IsInitialized(variable); });
  if (empty.empty()) return;
  try {
    session.InitializeVariables();
  } catch (const Error&) {
    for (const Variable& variable : empty) {
      try {
        if (variable.initializer && !session.IsInitialized(variable))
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
  if (info.init_op) session.Run(AssetFeeds(info), {}, {info.init_op});
}

void ModelImpl::InitializeTables() {
  if (info.init_op) return RunInitOp();
  for (const Operation op : TableInitializers(*graph)) {
    try {
      session.Run(AssetFeeds(info), {}, {op});
    } catch (const Error& error) {
      notes.push_back(StrCat("a table is left empty: ", error.message()));
    }
  }
}

Operation TableOf(Operation op) {
  op = op.input(0);
  while (op.type() == "Identity" && op.num_inputs() == 1) op = op.input(0);
  return op;
}

std::vector<Operation> TableInitializers(const Graph& graph) {
  std::vector<Operation> initializers;
  for (const Operation op : graph.operations()) {
    // A mutable table that a saver restores has no initializer.
    const bool imports = op.type().starts_with("LookupTableImport") && op.num_inputs() > 2 &&
                         (TableOf(op).type().starts_with("HashTable") || op.input(2).op().type() == "Const");
    if (imports || op.type().starts_with("InitializeTable")) initializers.push_back(op);
  }
  return initializers;
}

}  // namespace internal

SignatureCall::SignatureCall(Session& session, const SignatureDef& signature)
    : input_keys_(internal::KeysOf(signature.inputs)), callable_(internal::PlanSignature(session, signature)) {
  for (const auto& [key, output] : signature.outputs) {
    if (output.index() >= 0) output_keys_.push_back(key);
  }
}

NamedTensors SignatureCall::operator()(const NamedTensors& inputs, const RunOptions& options) const {
  if (!std::ranges::equal(inputs, input_keys_, {}, &NamedTensors::value_type::first)) {
    throw InvalidArgument("the signature takes {", internal::JoinNames(input_keys_), "}, but was given {",
                          internal::JoinNames(internal::KeysOf(inputs)), "}");
  }
  std::vector<Tensor> feeds;
  feeds.reserve(inputs.size());
  for (const auto& [key, value] : inputs) feeds.push_back(value);
  std::vector<Tensor> results = callable_(feeds, options);
  NamedTensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.emplace_hint(outputs.end(), output_keys_[i], std::move(results[i]));
  return outputs;
}

Model Model::Load(const std::string& path, const LoadOptions& options) {
  Model model(internal::ModelImpl::Open(path, options));
  model.impl_->Restore();
  model.impl_->InitializeVariables();
  model.impl_->InitializeTables();
  return model;
}

Model::Model(std::unique_ptr<internal::ModelImpl> impl) : impl_(std::move(impl)) {}
Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

const std::shared_ptr<Graph>& Model::graph() const { return impl_->graph; }
Session& Model::session() const { return impl_->session; }
const std::map<std::string, SignatureDef>& Model::signatures() const { return impl_->info.signatures; }
const std::string& Model::checkpoint() const { return impl_->checkpoint; }

SignatureCall Model::Signature(const std::string& name) const {
  if (const auto found = signatures().find(name); found != signatures().end()) return {session(), found->second};
  throw NotFound("the model has no signature '", name, "'; it has ",
                 signatures().empty() ? "none" : internal::JoinNames(internal::KeysOf(signatures())));
}

std::vector<Tensor> Model::Run(const NamedTensors& feeds, const std::vector<std::string>& fetches,
                               const std::vector<std::string>& targets, const RunOptions& options) const {
  std::vector<Feed> fed;
  std::vector<Output> outputs;
  std::vector<Operation> operations;
  for (const auto& [name, value] : feeds) fed.push_back({graph()->output(name), value});
  for (const std::string& name : fetches) outputs.push_back(graph()->output(name));
  for (const std::string& name : targets) operations.push_back(graph()->operation(name));
  return session().Run(fed, outputs, operations, options);
}

void Model::Export(const std::string& path, const ExportOptions& options) const {
  internal::ExportModel(session(), impl_->info, path, options);
}

}  // namespace sluice
