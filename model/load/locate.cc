#include "model/load/locate.h"

#include <algorithm>
#include <optional>

#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "io/image/image.h"
#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

std::optional<std::string> ExportedGraphIn(const std::string& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (IsFile(JoinPath(folder, name))) return JoinPath(folder, name);
  }
  // A SessionBundle's graph, unless it is an export that was put among a run's checkpoints.
  const std::string bundle = JoinPath(folder, "export.meta");
  if (!IsFile(bundle)) return std::nullopt;
  const std::vector<std::string> listed = ListedCheckpoints(folder);
  if (!listed.empty() && listed.back() != "export" && IsFile(JoinPath(folder, listed.back() + ".index"))) {
    return std::nullopt;
  }
  return bundle;
}

std::vector<std::string> FilesEndingIn(const std::string& folder, std::string_view ending) {
  std::vector<std::string> paths;
  for (const std::string& name : ListFolder(folder)) {
    if (name.ends_with(ending) && IsFile(JoinPath(folder, name))) paths.push_back(JoinPath(folder, name));
  }
  return paths;
}

// Many programs write the graph once, and only the weights at each later step.
std::string GraphOfCheckpoint(const std::string& prefix) {
  const std::string folder = FolderOf(prefix), unnumbered = prefix.substr(0, prefix.rfind('-'));
  if (IsFile(prefix + ".meta")) return prefix + ".meta";
  if (BaseName(prefix) == "variables") {
    if (const auto graph = ExportedGraphIn(JoinPath(folder, ".."))) return *graph;
  }
  for (const std::string& meta : FilesEndingIn(folder, ".meta")) {
    if (meta == unnumbered + ".meta" || meta.starts_with(unnumbered + "-")) return meta;
  }
  for (const std::string& graph : {prefix + ".pb", prefix + ".pbtxt", JoinPath(folder, "graph.pbtxt")}) {
    if (IsFile(graph)) return graph;
  }
  return "";
}

// The highest numbered version, or the only export. A lower version never stands in for one that is half copied.
std::optional<std::string> ExportedGraphBelow(const std::string& folder) {
  std::vector<std::pair<int64_t, std::string>> found;
  std::pair<int64_t, std::string> highest(-1, "");
  for (const std::string& name : ListFolder(folder)) {
    const std::string path = JoinPath(folder, name);
    if (!IsFolder(path)) continue;
    const int64_t version = ParseInteger(name).value_or(-1);
    highest = std::max(highest, std::pair(version, path));
    if (const std::optional<std::string> graph = ExportedGraphIn(path)) found.emplace_back(version, *graph);
  }
  std::ranges::sort(found);
  if (found.empty() || (found.size() > 1 && found.back().first < 0)) return std::nullopt;
  if (found.back().first >= 0 && found.back().first < highest.first) {
    throw NotFound("the highest version, '", highest.second, "', has no saved_model.pb; finish copying it, or name ",
                   "another version's folder");
  }
  return found.back().second;
}

// The latest checkpoint of a folder, and its graph. Nothing if it has none.
std::optional<ModelFiles> LatestIn(const std::string& folder) {
  try {
    const std::optional<std::string> prefix = FindCheckpoint(folder);
    if (!prefix) return std::nullopt;
    return ModelFiles{GraphOfCheckpoint(*prefix), *prefix};
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    std::vector<std::string> graphs = FilesEndingIn(folder, ".meta");
    std::ranges::stable_sort(graphs, {}, [](const std::string& graph) { return StepOf(CheckpointStem(graph)); });
    for (const char* ending : {".pbtxt", ".pb"}) {
      if (graphs.empty()) graphs = FilesEndingIn(folder, ending);
    }
    if (graphs.empty()) throw;
    return ModelFiles{.graph = graphs.back(), .lost_weights = error};
  }
}

ModelFiles LocateInFolder(const std::string& folder) {
  if (const auto graph = ExportedGraphIn(folder)) return {*graph, ""};
  if (const auto latest = LatestIn(folder)) return *latest;
  if (const auto graph = ExportedGraphBelow(folder)) return {*graph, ""};
  for (const char* ending : {".meta", ".pb", ".pbtxt"}) {
    const std::vector<std::string> graphs = FilesEndingIn(folder, ending);
    if (graphs.size() == 1) return {graphs[0], ""};
    if (!graphs.empty()) throw InvalidArgument("'", folder, "' holds several graphs; name one of ", JoinNames(graphs));
  }
  throw NotFound("the folder '", folder, "' holds no model: no saved_model.pb, checkpoint, .meta or .pb file");
}

}  // namespace

ModelFiles LocateModel(const std::string& path) {
  // A checkpoint's prefix may be a folder's name too.
  if (IsFolder(path) && (ExportedGraphIn(path) || !IsFile(path + ".index"))) return LocateInFolder(path);
  if (path.ends_with(".meta")) return {path, ""};
  if (const auto prefix = FindCheckpoint(path)) return {GraphOfCheckpoint(*prefix), *prefix};
  if (IsFile(path) && LowerExtension(path) == ".npz") return {"", path};
  if (IsFile(path) && CheckpointStem(path) != path && path.find(".data-") != std::string::npos) {
    throw NotFound("'", path, "' is a checkpoint's data, which needs '", CheckpointStem(path), ".index' beside it");
  }
  if (IsFile(path)) return {path, ""};
  if (IsFile(path + ".meta")) return {.graph = path + ".meta", .names_checkpoint = true};
  throw NotFound("there is no file, folder or checkpoint '", path, "'");
}

std::string DescribeForeignFile(std::string_view bytes) {
  const auto at = [&](size_t offset, std::string_view magic) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
  };
  const std::string head = Lower(std::string(Trim(bytes.substr(0, 2048))));
  const auto mentions = [&](std::string_view word) { return head.find(word) != std::string::npos; };
  constexpr std::string_view kExport = "; export it from Keras as a SavedModel";
  constexpr std::string_view kOriginal = "; sluice needs the TensorFlow model that it was converted from";

  if (bytes.empty()) return "empty";
  if (at(0, "version https://git-lfs")) return "a Git LFS pointer; run `git lfs pull` to get the file itself";
  if (head.substr(0, 4).find('<') != std::string::npos && (mentions("<html") || mentions("<!doctype html"))) {
    return "an HTML page; download the raw file, and not the page that shows it";
  }
  if (at(0, "\x89HDF\r\n")) return StrCat("an HDF5 file, such as a Keras .h5 model", kExport);
  if (at(4, "TFL3")) return StrCat("a TensorFlow Lite (.tflite) model", kOriginal);
  if (at(0, "PK\3\4") && mentions("keras_version")) return StrCat("a Keras .keras archive", kExport);
  if (at(0, "PK\3\4") && mentions("data.pkl")) return "a PyTorch archive";
  if (at(0, "PK\3\4")) return "a zip archive; unpack it first";
  if (at(0, "\x1f\x8b")) return "a gzip archive; unpack it first";
  if (at(257, "ustar")) return "a tar archive; unpack it first";
  if (at(0, "\3757zXZ") || at(0, "BZh") || at(0, "7z\xbc\xaf") || at(0, "Rar!") || at(0, "\x28\xb5\x2f\xfd")) {
    return "a compressed archive; unpack it first";
  }
  // Both begin with a version number, which for a SavedModel is 1.
  if (bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] > 1 && bytes[1] < 32)
    return StrCat("an ONNX model", kOriginal);
  if (at(0, "\x80\2") || at(0, "\x80\3") || at(0, "\x80\4") || at(0, "\x80\5")) return "a Python pickle";
  if (at(0, "\x93NUMPY")) return "a NumPy array";
  if (SniffImage(bytes) != ImageFormat::kUnknown) return "an image";
  if (head.starts_with('{')) return "JSON, such as a Keras or TensorFlow.js description of a model";
  return "";
}

}  // namespace sluice::internal
