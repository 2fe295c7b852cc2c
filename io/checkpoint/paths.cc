#include "io/checkpoint/paths.h"

#include <algorithm>
#include <filesystem>

#include "io/checkpoint/sorted_table.h"
#include "io/file.h"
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

bool IsTable(const std::string& path) {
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

// The folder may have been copied from another machine, or another system, so a checkpoint beside the file wins.
std::string LatestInState(const std::string& path) {
  std::string named = WithoutShard(ReadState(path).model_checkpoint_path());  // V1 savers write a pattern.
  std::ranges::replace(named, '\\', '/');
  const std::string as_written = JoinPath(FolderOf(path), named), beside = JoinPath(FolderOf(path), BaseName(named));
  if (!named.starts_with('/') && IsCheckpoint(as_written)) return as_written;
  if (IsCheckpoint(beside)) return beside;
  if (IsCheckpoint(as_written)) return as_written;
  // People publish one checkpoint of many, with whichever state file was at hand.
  if (const std::vector<std::string> others = CheckpointsIn(FolderOf(path)); others.size() == 1) return others[0];
  if (named.empty()) throw NotFound("'", path, "' names no checkpoint; delete it, or name one by its prefix");
  throw NotFound("'", path, "' names the checkpoint '", named, "', but there is no '", beside, ".index'");
}

void WriteState(const std::string& folder, const std::vector<std::string>& names) {
  proto::CheckpointState state;
  state.set_model_checkpoint_path(names.back());
  state.mutable_all_model_checkpoint_paths()->Add(names.begin(), names.end());
  WriteFile(JoinPath(folder, std::string(kStateFile)), ToText(state));
}

std::optional<std::string> LatestInFolder(const std::string& folder) {
  const std::string state = JoinPath(folder, std::string(kStateFile));
  if (IsFile(state)) return LatestInState(state);
  const std::string variables = JoinPath(folder, "variables/variables");
  if (IsCheckpoint(variables)) return variables;
  std::vector<std::string> prefixes = CheckpointsIn(folder);
  if (prefixes.empty()) return std::nullopt;
  std::ranges::stable_sort(prefixes, std::greater(), StepOf);
  if (prefixes.size() == 1 || StepOf(prefixes[0]) > StepOf(prefixes[1])) return prefixes[0];
  throw InvalidArgument("'", folder, "' holds several checkpoints; name one of ", JoinNames(prefixes));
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

std::optional<std::string> FindCheckpoint(const std::string& path) {
  if (IsFile(path + ".index")) return path;
  if (IsFolder(path)) return LatestInFolder(path);
  if (IsFile(path) && BaseName(path) == kStateFile && !IsTable(path)) return LatestInState(path);
  if (const std::string stem = CheckpointStem(path); IsCheckpoint(stem)) return stem;
  return std::nullopt;
}

void RecordCheckpoint(const std::string& prefix, int keep) {
  const std::string folder = FolderOf(prefix), name = BaseName(prefix);
  const std::string path = JoinPath(folder, std::string(kStateFile));
  std::vector<std::string> names;
  try {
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
    if (file != WithoutShard(file) && WithoutShard(file) == BaseName(prefix) + ".data") {
      RemoveIfPresent(JoinPath(FolderOf(prefix), file));
    }
  }
}

}  // namespace sluice::internal
