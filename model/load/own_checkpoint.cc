#include "model/load/own_checkpoint.h"

#include <filesystem>

#include "io/checkpoint/paths.h"
#include "io/file.h"

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRemedy = "; to use other weights, name them as its checkpoint";

std::string StemOf(const std::string& path) { return fs::path(path).replace_extension(); }

std::optional<std::string> CheckpointNamed(const std::string& stem) {
  if (IsFile(stem + ".index")) return stem;
  return IsFolder(stem) ? std::nullopt : FindCheckpoint(stem);
}

// Many programs write the graph once, and only the weights at each later step. But a checkpoint that comes with a graph
// of this very kind is that one's, and so the weights that came with this graph are gone.
bool IsAnothersCheckpoint(const std::string& prefix, const std::string& graph_file) {
  const int64_t step = StepOf(StemOf(graph_file));
  if (step >= 0 && StepOf(prefix) < step) return true;
  const std::string extension = fs::path(graph_file).extension(), its_graph = prefix + extension;
  if (!IsFile(its_graph)) return false;
  // A .meta of another size, and of no step, is another graph for the same weights, such as one for inference.
  std::error_code unreadable;
  return extension != ".meta" || step >= 0 ||
         fs::file_size(its_graph, unreadable) == fs::file_size(graph_file, unreadable);
}

}  // namespace

OwnCheckpoint CheckpointOfSavedModel(const std::string& folder) {
  const std::string prefix = JoinPath(folder, "variables/variables");
  if (const std::optional<std::string> found = CheckpointNamed(prefix)) return {*found};
  throw NotFound("the SavedModel's weights are missing: there is no '", prefix,
                 ".index'; copy its variables/ folder too");
}

OwnCheckpoint CheckpointBeside(const std::string& graph_file) {
  const std::string stem = StemOf(graph_file), folder = FolderOf(graph_file);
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
    if (const std::optional<std::string> prefix = CheckpointNamed(StemOf(target))) return {*prefix};
  }
  const std::optional<std::string> latest = FindCheckpoint(folder.empty() ? "." : folder);
  if (!latest) return {};
  if (IsAnothersCheckpoint(*latest, graph_file)) throw lost(StrCat("and '", *latest, "' is another checkpoint"));
  return {*latest, /*is_neighbour=*/true};
}

}  // namespace sluice::internal
