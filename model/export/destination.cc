#include "model/export/destination.h"

#include <algorithm>
#include <filesystem>

#include "graph/schema/op_def.h"
#include "io/checkpoint/paths.h"
#include "io/file_swap.h"
#include "io/input_files.h"
#include "io/message.h"
#include "io/text.h"
#include "model/load/container.h"
#include "model/load/meta_graph.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

constexpr const char* kSavedModelWeights = "variables/variables";
constexpr const char* kPositionKey = "sluice/position";  // A trainer's checkpoints have it.

// Nothing if there is no such file, or it can't be read as a model.
std::optional<proto::MetaGraphDef> ModelAt(const std::string& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return std::nullopt;
  const NotAnInput only_looking;
  try {
    return Container::Read(path, {}).meta;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether the file at `path` may need the checkpoint of its name, as any but a frozen graph may.
bool MayHaveWeights(const std::string& path) {
  const std::optional<proto::MetaGraphDef> meta = ModelAt(path);
  if (!meta) return IsFile(path);
  return meta->has_saver_def() || std::ranges::any_of(meta->graph_def().node(), [](const proto::NodeDef& node) {
           const OpDef* def = OpRegistry::Global().Find(node.op());
           return def && (def->traits.Has(Trait::kVariable) || def->traits.Has(Trait::kRestores));
         });
}

bool HaveSameElements(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == DType::kString) {
    return std::ranges::equal(a.values<String>(), b.values<String>(), {}, &String::view, &String::view);
  }
  return a.size() == 0 || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

bool HoldsWeights(const std::string& prefix, const std::vector<SavedTensor>& weights) {
  const NotAnInput only_looking;
  try {
    const std::unique_ptr<CheckpointReader> checkpoint = OpenBundle(prefix);
    return std::ranges::all_of(weights, [&](const SavedTensor& saved) {
      // A pruned model describes only some of its source's objects.
      if (saved.name == kObjectGraphKey) return checkpoint->Find(saved.name) != nullptr;
      return HaveSameElements(checkpoint->Read(saved.name, saved.slice), saved.value);
    });
  } catch (const Error&) {
    return false;
  }
}

bool WasSavedByTrainer(const std::string& prefix) {
  const NotAnInput only_looking;
  try {
    return OpenBundle(prefix)->Find(kPositionKey) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

void CheckNoneIsAnInput(const FileSwap& swap, const std::vector<std::string>& inputs) {
  for (const std::string& path : swap.ChangedFiles()) CheckIsNoInput(path, inputs);
}

// Has the swap delete what belongs to the SavedModel whose graph is `old_graph`. What else its folder holds stays.
void RemoveSavedModel(const std::string& folder, const std::string& old_graph, const ExportedModel& replacement,
                      FileSwap& swap) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", kKerasMetadataFile,
                           "debug/saved_model_debug_info.pb"}) {
    swap.Remove(name);
  }
  for (const std::string& file : CheckpointFiles(JoinPath(folder, kSavedModelWeights))) {
    swap.Remove(JoinPath(FolderOf(kSavedModelWeights), BaseName(file)));
  }
  if (!IsFolder(JoinPath(folder, "assets")) || ListFolder(JoinPath(folder, "assets")).empty()) return;
  const std::optional<proto::MetaGraphDef> old = ModelAt(old_graph);
  if (!old) return;
  for (const proto::AssetFileDef& asset : ListedAssets(*old)) {
    const std::string name = BaseName(asset.filename());
    if (!replacement.assets.contains(name) && IsFile(JoinPath(folder, "assets/" + name))) swap.Remove("assets/" + name);
  }
}

}  // namespace

void CheckIsNoInput(const std::string& path, const std::vector<std::string>& inputs) {
  const auto is_it = [&](const std::string& input) { return IsSameFile(path, input); };
  if (std::ranges::any_of(inputs, is_it)) throw WouldReplaceInput(path);
}

bool HoldsBytes(const std::string& path, std::string_view bytes) {
  const NotAnInput only_looking;
  std::error_code absent;
  return std::filesystem::file_size(path, absent) == bytes.size() && ReadFile(path) == bytes;
}

void WriteSavedModel(ExportedModel&& model, const std::vector<SavedTensor>& weights, const std::string& path,
                     const std::vector<std::string>& inputs) {
  const bool names_file = BaseName(path) == "saved_model.pb" || BaseName(path) == "saved_model.pbtxt";
  const std::string folder = names_file ? FolderOf(path) : path;
  const std::string main = names_file ? BaseName(path) : "saved_model.pb";
  const std::string binary = JoinPath(folder, "saved_model.pb");
  const std::string old_graph = IsFile(binary) ? binary : JoinPath(folder, "saved_model.pbtxt");
  CheckIsNoInput(old_graph, inputs);
  if (!IsFile(old_graph) && IsFile(StateFileIn(folder))) {
    throw FailedPrecondition("'", folder, "' holds the checkpoints of a run, which a SavedModel there would hide; ",
                             "export to a folder of its own, such as '", JoinPath(folder, "export"), "'");
  }

  FileSwap swap(folder, main);
  MakeFolders(swap.Staged(FolderOf(kSavedModelWeights)));
  if (model.has_weights()) WriteBundle(swap.Staged(kSavedModelWeights), weights);
  for (const auto& [name, bytes] : model.assets) {
    if (!HoldsBytes(JoinPath(folder, "assets/" + name), bytes)) WriteFile(swap.Staged("assets/" + name), bytes);
  }
  if (!model.keras_metadata.empty()) WriteFile(swap.Staged(kKerasMetadataFile), model.keras_metadata);
  proto::SavedModel saved;
  saved.set_saved_model_schema_version(1);
  *saved.add_meta_graphs() = std::move(model.meta);
  WriteMessage(swap.Staged(main), saved);

  if (IsFile(old_graph)) {
    RemoveSavedModel(folder, old_graph, model, swap);
  } else if (const std::vector<std::string> changed = swap.ChangedFiles(); !changed.empty()) {
    throw AlreadyExists("'", folder, "' is no SavedModel, and an export there would replace '", changed[0],
                        "'; export to another folder");
  }
  CheckNoneIsAnInput(swap, inputs);
  swap.Commit();
}

GraphDestination::GraphDestination(const std::string& path, std::vector<std::string> inputs)
    : graph_(FollowLinks(path)), inputs_(std::move(inputs)) {
  CheckIsNoInput(path, inputs_);
  CheckReplaceable(path);
  // A download cache links each file of a model to a blob of its own. Its loader looks for weights beside the link.
  const std::string index = GraphStem(path) + ".index";
  if (IsFile(index) && !IsSameFile(index, GraphStem(graph_) + ".index")) graph_ = path;
  prefix_ = GraphStem(graph_);
}

std::optional<std::string> GraphDestination::OtherOwner() const {
  for (const char* extension : {".meta", ".pb", ".pbtxt"}) {
    const std::string other = prefix_ + extension;
    if (other != graph_ && !IsSameFile(other, graph_) && MayHaveWeights(other))
      return StrCat("belongs to '", other, "'");
  }
  if (!MayHaveWeights(graph_)) return "is no part of an earlier export to that path";
  if (WasSavedByTrainer(prefix_)) return "a training run saved";
  // Only a .meta is ever listed by its export, and never as one step among several.
  const bool is_step = StepOf(prefix_) >= 0 && ListedCheckpoints(FolderOf(prefix_)).size() > 1;
  const bool may_list_itself = LowerExtension(graph_) == ".meta" && !is_step;
  if (!may_list_itself && IsListedCheckpoint(prefix_)) {
    return StrCat("'", StateFileIn(FolderOf(prefix_)), "' lists as a run's");
  }
  return std::nullopt;
}

void GraphDestination::Write(const Contents& contents) const {
  if (!contents.has_variables && contents.assets.empty()) return WriteFile(graph_, contents.graph);
  const std::string folder = FolderOf(graph_), name = BaseName(prefix_);
  const auto claim = [&](const std::string& what) {
    const std::optional<std::string> owner = OtherOwner();
    if (!owner) return;
    throw AlreadyExists("an export to '", graph_, "' would also replace ", what, ", which ", *owner,
                        "; export under another name, or to another folder");
  };

  FileSwap swap(folder, BaseName(graph_));
  const std::vector<std::string> old_weights = CheckpointFiles(prefix_);
  const bool shares_weights = !contents.weights.empty() && HoldsWeights(prefix_, contents.weights) && OtherOwner();
  if (contents.has_variables && !shares_weights) {
    if (!old_weights.empty()) claim(StrCat("the checkpoint '", prefix_, "'"));
    for (const std::string& file : old_weights) swap.Remove(BaseName(file));
    if (!contents.weights.empty()) WriteBundle(swap.Staged(name), contents.weights);
  }
  for (const auto& [asset, bytes] : contents.assets) {
    const std::string path = JoinPath(assets_folder(), asset);
    if (HoldsBytes(path, bytes)) continue;
    if (IsFile(path) && !IsFile(graph_)) claim(StrCat("'", path, "'"));
    WriteFile(swap.Staged(JoinPath(BaseName(assets_folder()), asset)), bytes);
  }
  const bool lists = contents.lists_checkpoint && !contents.weights.empty() && !IsFile(StateFileIn(folder));
  if (lists && !HoldsOtherCheckpoints(folder, name)) RecordCheckpoint(swap.Staged(name));
  WriteFile(swap.Staged(BaseName(graph_)), contents.graph);
  CheckNoneIsAnInput(swap, inputs_);
  swap.Commit();
}

}  // namespace sluice::internal
