#include "io/checkpoint/paths.h"

#include <algorithm>
#include <filesystem>

#include "io/checkpoint/sorted_table.h"
#include "io/file.h"
#include "io/input_files.h"
#include "io/message.h"
#include "io/text.h"
#include "sluice/error.h"
#include "sluice/proto/checkpoint.pb.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kStateFile = "checkpoint";
constexpr std::string_view kShardEnding = "-00000-of-00001";

// `path` without a shard's ending, or all of it if it has none.
std::string WithoutShard(const std::string& path) {
  const bool sharded = GlobMatch("*-[0-9?][0-9?][0-9?][0-9?][0-9?]-of-[0-9][0-9][0-9][0-9][0-9]", path);
  return path.substr(0, path.size() - (sharded ? kShardEnding.size() : 0));
}

bool IsDataShard(const std::string& path) {
  return WithoutShard(path) != path && WithoutShard(path).ends_with(".data");
}

bool IsTable(const std::string& path) {
  const NotAnInput only_looking;
  std::error_code ignored;  // A pipe is never one, and looking would drain it.
  return std::filesystem::is_regular_file(path, ignored) && SortedTableReader::Recognizes(InputFile(path));
}

bool IsCheckpoint(const std::string& prefix) {
  if (IsFile(prefix + ".index")) return true;
  const std::vector<std::string> files = V1CheckpointFiles(prefix);
  return !files.empty() && (files[0] != prefix || IsTable(prefix));
}

proto::CheckpointState ReadState(const std::string& path) {
  std::string text = ToUtf8(ReadFile(path), path);
  // People type Windows paths with single backslashes. TensorFlow's own escapes are digits, quotes and backslashes.
  if (text.find(R"(\\)") == text.npos && GlobMatch(R"(*\\[a-zA-Z]*)", text)) std::ranges::replace(text, '\\', '/');
  proto::CheckpointState state;
  ParseMessage(text, state, StrCat("'", path, "'"));
  return state;
}

std::vector<std::string> CheckpointsIn(const std::string& folder) {
  std::vector<std::string> prefixes;
  for (const std::string& name : ListFolder(folder)) {
    if (name.starts_with(".sluice-")) continue;  // What a save that was killed was writing.
    const std::string path = JoinPath(folder, name), stem = CheckpointStem(path);
    if ((name.ends_with(".index") || IsTable(path)) && !std::ranges::count(prefixes, stem)) prefixes.push_back(stem);
  }
  return prefixes;
}

// The checkpoints that have left data, or the graph of one step, but have no index.
std::vector<std::string> LostCheckpointsIn(const std::string& folder) {
  std::vector<std::string> prefixes;
  for (const std::string& name : ListFolder(folder)) {
    const std::string stem = CheckpointStem(JoinPath(folder, name));
    const bool is_remnant = IsDataShard(name) || (name.ends_with(".meta") && StepOf(stem) >= 0);
    if (!is_remnant || name.starts_with('.') || IsCheckpoint(stem) || std::ranges::count(prefixes, stem)) continue;
    prefixes.push_back(stem);
  }
  return prefixes;
}

std::string PrefixInState(const std::string& written) {
  std::string prefix = WithoutShard(written);  // V1 savers write a pattern.
  std::ranges::replace(prefix, '\\', '/');
  return prefix;
}

// The folder may have been copied from another machine, or another system, so a checkpoint beside the file wins.
std::string LatestInState(const std::string& path) {
  const std::string folder = FolderOf(path), named = PrefixInState(ReadState(path).model_checkpoint_path());
  const std::string as_written = JoinPath(folder, named), beside = JoinPath(folder, BaseName(named));
  if (!named.starts_with('/') && IsCheckpoint(as_written)) return as_written;
  if (IsCheckpoint(beside)) return beside;
  if (IsCheckpoint(as_written)) return as_written;
  // People publish one checkpoint under a new name, with whichever state file was at hand. But if a part of the named
  // one is left, or the other is of the same run, then the named one was here and is lost.
  const std::vector<std::string> others = CheckpointsIn(folder);
  if (others.size() == 1 && CheckpointFiles(beside).empty() && !IsFile(beside + ".meta")) {
    const bool is_earlier_step = StepOf(others[0]) >= 0 && StepOf(others[0]) < StepOf(beside);
    if (!is_earlier_step && !IsListedCheckpoint(others[0])) return others[0];
  }
  if (named.empty()) throw NotFound("'", path, "' names no checkpoint; delete it, or name one by its prefix");
  throw NotFound("'", path, "' names the checkpoint '", named, "', but there is no '", beside, ".index'",
                 others.empty() ? "" : "; to use another, name it: " + JoinNames(others));
}

void WriteState(const std::string& folder, const std::vector<std::string>& names) {
  proto::CheckpointState state;
  state.set_model_checkpoint_path(names.back());
  state.mutable_all_model_checkpoint_paths()->Add(names.begin(), names.end());
  WriteFile(StateFileIn(folder), ToText(state));
}

std::optional<std::string> LatestInFolder(const std::string& folder) {
  const std::string state = StateFileIn(folder);
  if (IsFile(state)) return LatestInState(state);
  const std::string variables = JoinPath(folder, "variables/variables");
  if (IsCheckpoint(variables)) return variables;
  std::vector<std::string> prefixes = CheckpointsIn(folder);
  std::ranges::copy(LostCheckpointsIn(folder), std::back_inserter(prefixes));
  const auto has_files = [](const std::string& prefix) { return !CheckpointFiles(prefix).empty(); };
  if (std::ranges::none_of(prefixes, has_files)) return std::nullopt;
  std::ranges::stable_sort(prefixes, std::greater(), StepOf);
  if (prefixes.size() > 1 && StepOf(prefixes[0]) == StepOf(prefixes[1])) {
    throw InvalidArgument("'", folder, "' holds several checkpoints; name one of ", JoinNames(prefixes));
  }
  if (IsCheckpoint(prefixes[0])) return prefixes[0];
  throw NotFound("the latest checkpoint in '", folder, "' has lost '", prefixes[0], ".index'");
}

}  // namespace

std::string ShardName(const std::string& base, int shard, int shards) {
  const auto padded = [](int number) {
    const std::string digits = std::to_string(number);
    return std::string(5 - std::min<size_t>(5, digits.size()), '0') + digits;
  };
  return StrCat(base, "-", shard < 0 ? "?????" : padded(shard), "-of-", padded(shards));
}

std::vector<std::string> V1CheckpointFiles(const std::string& prefix) {
  if (IsFile(prefix)) return {prefix};
  // Only the last part is taken as a pattern where the folder exists, since its name may hold brackets.
  const std::string folder = FolderOf(prefix), base = BaseName(prefix);
  if (!folder.empty() && !IsFolder(folder)) return MatchingFiles(prefix);
  std::vector<std::string> files;
  for (const std::string& name : ListFolder(folder)) {
    const std::string path = JoinPath(folder, name);
    if ((WithoutShard(name) == base || GlobMatch(base, name)) && IsFile(path)) files.push_back(path);
  }
  return files;
}

std::string CheckpointStem(const std::string& path) {
  const std::string stem = WithoutShard(path);
  const bool has_ending = stem == path ? path.ends_with(".index") || path.ends_with(".meta") : stem.ends_with(".data");
  return has_ending ? stem.substr(0, stem.rfind('.')) : stem;
}

std::string GraphStem(const std::string& graph_file) { return std::filesystem::path(graph_file).replace_extension(); }

std::optional<std::string> FindCheckpoint(const std::string& path) {
  if (IsFile(path + ".index")) return path;
  if (IsFolder(path)) return LatestInFolder(path);
  if (IsFile(path) && BaseName(path) == kStateFile && !IsTable(path)) return LatestInState(path);
  if (const std::string stem = CheckpointStem(path); IsCheckpoint(stem)) return stem;
  return std::nullopt;
}

std::vector<std::string> CheckpointFiles(const std::string& prefix) {
  const std::string folder = FolderOf(prefix), base = BaseName(prefix);
  std::vector<std::string> files;
  if (!IsFolder(JoinPath(folder, "."))) return files;
  for (const std::string& name : ListFolder(folder)) {
    const std::string path = JoinPath(folder, name);
    const bool is_v2 = name == base + ".index" || (IsDataShard(name) && CheckpointStem(name) == base);
    if (is_v2 || (WithoutShard(name) == base && IsTable(path))) files.push_back(path);
  }
  return files;
}

std::string StateFileIn(const std::string& folder) { return JoinPath(folder, std::string(kStateFile)); }

std::vector<std::string> ListedCheckpoints(const std::string& folder) {
  proto::CheckpointState state;
  try {
    const NotAnInput only_looking;
    state = ReadState(StateFileIn(folder));
  } catch (const Error&) {
    return {};
  }
  std::vector<std::string> names;
  for (const std::string& listed : state.all_model_checkpoint_paths()) names.push_back(BaseName(PrefixInState(listed)));
  const std::string latest = BaseName(PrefixInState(state.model_checkpoint_path()));
  std::erase(names, latest);
  names.push_back(latest);
  return names;
}

bool IsListedCheckpoint(const std::string& prefix) {
  return std::ranges::count(ListedCheckpoints(FolderOf(prefix)), BaseName(prefix)) > 0;
}

bool HoldsOtherCheckpoints(const std::string& folder, const std::string& name) {
  const auto is_other = [&](const std::string& prefix) { return BaseName(prefix) != name; };
  return IsFolder(JoinPath(folder, ".")) && std::ranges::any_of(CheckpointsIn(folder), is_other);
}

void RecordCheckpoint(const std::string& prefix, int keep) {
  const std::string folder = FolderOf(prefix), name = BaseName(prefix);
  const std::string path = StateFileIn(folder);
  std::vector<std::string> names;
  try {
    const NotAnInput only_looking;
    const proto::CheckpointState old = ReadState(path);
    for (const std::string& listed : old.all_model_checkpoint_paths()) {
      if (BaseName(listed) != name && IsCheckpoint(JoinPath(folder, BaseName(listed))))
        names.push_back(BaseName(listed));
    }
  } catch (const Error&) {  // A list that is missing or damaged starts anew.
  }
  names.push_back(name);
  const auto first_kept = keep > 0 && std::ssize(names) > keep ? names.end() - keep : names.begin();
  WriteState(folder, {first_kept, names.end()});
  std::for_each(names.begin(), first_kept, [&](const std::string& old) { RemoveCheckpoint(JoinPath(folder, old)); });
}

void RecordFirstCheckpoint(const std::string& prefix) { WriteState(FolderOf(prefix), {BaseName(prefix)}); }

int64_t StepOf(const std::string& prefix) { return ParseInteger(prefix.substr(prefix.rfind('-') + 1)).value_or(-1); }

void RemoveCheckpoint(const std::string& prefix) {
  RemoveIfPresent(prefix + ".index");
  RemoveIfPresent(prefix + ".meta");
  for (const std::string& file : ListFolder(FolderOf(prefix))) {
    if (IsDataShard(file) && CheckpointStem(file) == BaseName(prefix)) {
      RemoveIfPresent(JoinPath(FolderOf(prefix), file));
    }
  }
}

}  // namespace sluice::internal
