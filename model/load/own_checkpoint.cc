#include "model/load/own_checkpoint.h"

#include <algorithm>
#include <filesystem>

#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "model/load/container.h"

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRemedy = "; to use other weights, name them as its checkpoint";

std::optional<std::string> CheckpointNamed(const std::string& stem) {
  if (IsFile(stem + ".index")) return stem;
  return IsFolder(stem) ? std::nullopt : FindCheckpoint(stem);
}

// Whether savers wrote both files from one graph, which may have grown in between, as it does by a second saver.
bool AreSavesOfOneGraph(const std::string& a, const std::string& b) {
  const proto::MetaGraphDef first = Container::Read(a, {}).meta, second = Container::Read(b, {}).meta;
  const auto &x = first.graph_def().node(), &y = second.graph_def().node();
  const auto [x_end, y_end] = std::ranges::mismatch(x, y, {}, &proto::NodeDef::name, &proto::NodeDef::name);
  return first.has_saver_def() && second.has_saver_def() && (x_end == x.end() || y_end == y.end());
}

// Many programs write the graph once, and only the weights at each later step. But a checkpoint that comes with a graph
// of this very kind is that one's, and so the weights that came with this graph are gone.
bool IsAnothersCheckpoint(const std::string& prefix, const std::string& graph_file) {
  const int64_t step = StepOf(GraphStem(graph_file));
  if (step >= 0 && StepOf(prefix) < step) return true;
  const std::string extension = fs::path(graph_file).extension(), its_graph = prefix + extension;
  if (!IsFile(its_graph)) return false;
  if (extension != ".meta" || step >= 0) return true;
  // Any other .meta of no step is another graph for the same weights, such as one for inference.
  std::error_code unreadable;
  return fs::file_size(its_graph, unreadable) == fs::file_size(graph_file, unreadable) ||
         AreSavesOfOneGraph(graph_file, its_graph);
}

OwnCheckpoint CheckpointOfSavedModel(const std::string& folder) {
  const std::string prefix = JoinPath(folder, "variables/variables");
  if (const std::optional<std::string> found = CheckpointNamed(prefix)) return {*found};
  throw NotFound("the SavedModel's weights are missing: there is no '", prefix,
                 ".index'; copy its variables/ folder too");
}

OwnCheckpoint CheckpointBeside(const std::string& graph_file) {
  const std::string stem = GraphStem(graph_file), folder = FolderOf(graph_file);
  if (const std::optional<std::string> prefix = CheckpointNamed(stem)) return {*prefix};
  const auto lost = [&](std::string_view evidence) {
    return NotFound("the weights of '", graph_file, "' are missing: there is no '", stem, ".index', ", evidence,
                    kRemedy);
  };
  if (const std::vector<std::string> left = CheckpointFiles(stem); !left.empty()) {
    throw lost(StrCat("though '", left[0], "' is left"));
  }
  if (IsListedCheckpoint(stem)) throw lost(StrCat("though '", StateFileIn(folder), "' lists it"));
  if (const std::string target = FollowLinks(graph_file); target != graph_file) {
    if (const std::optional<std::string> prefix = CheckpointNamed(GraphStem(target))) return {*prefix};
  }
  const std::optional<std::string> latest = FindCheckpoint(folder.empty() ? "." : folder);
  if (!latest) return {};
  if (IsAnothersCheckpoint(*latest, graph_file)) throw lost(StrCat("and '", *latest, "' is another checkpoint"));
  return {*latest, /*is_neighbour=*/true};
}

}  // namespace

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
    if (own.prefix.empty() && model.format == "SessionBundle") {
      throw NotFound("the SessionBundle's weights are missing: there is no checkpoint '", GraphStem(model.graph_file),
                     "'");
    }
    return is_needed || !own.is_neighbour ? own : OwnCheckpoint();
  } catch (const Error&) {
    if (is_needed) throw;
    return {};
  }
}

bool LiesIn(const std::string& path, const std::string& folder) {
  const auto plain = [](const std::string& name) { return std::filesystem::absolute(name).lexically_normal(); };
  return *plain(path).lexically_relative(plain(JoinPath(folder, "."))).begin() != "..";
}

// A `checkpoint` file may name any path at all. Links are followed here, since download caches are made of them.
void CheckFoundBeside(const std::string& found, const std::string& named, const FilePolicy* files) {
  if (!files || found.empty() || LiesIn(found, IsFolder(named) ? named : FolderOf(named))) return;
  if (!LiesIn(found, FolderOf(FollowLinks(named)))) files->Check(found, FileUse::kRead);
}

}  // namespace sluice::internal
