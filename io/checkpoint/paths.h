// Which files make up a checkpoint, and which checkpoint a folder stands for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sluice::internal {

// "BASE-00001-of-00004". A negative `shard` gives the pattern for them all, "BASE-?????-of-00004".
std::string ShardName(const std::string& base, int shard, int shards);

// The files of a V1 checkpoint: `prefix` itself, its numbered shards, or what it matches as a pattern.
std::vector<std::string> V1CheckpointFiles(const std::string& prefix);

// `path` without the ending of a checkpoint's file: ".index", ".meta", ".data-00000-of-00001" or "-00000-of-00001".
std::string CheckpointStem(const std::string& path);

// The prefix of the checkpoint that goes with a graph's file by name: "x" for "x.pb" or "x.meta".
std::string GraphStem(const std::string& graph_file);

// The prefix of the checkpoint that `path` stands for: a prefix, any of its files, a `checkpoint` file, a SavedModel,
// or a folder's latest. Throws kNotFound if a folder's latest is lost: an older one never stands in for it.
std::optional<std::string> FindCheckpoint(const std::string& path);

// The files of the checkpoint `prefix` that exist, whether or not they make a whole one. Its .meta is not among them.
std::vector<std::string> CheckpointFiles(const std::string& prefix);

// The path of a folder's `checkpoint` file.
std::string StateFileIn(const std::string& folder);
// The base names of the checkpoints that a folder's `checkpoint` file names, the latest last. None if it has no such
// file, or that is damaged.
std::vector<std::string> ListedCheckpoints(const std::string& folder);
bool IsListedCheckpoint(const std::string& prefix);
// Whether the folder has a checkpoint besides the one called `name`.
bool HoldsOtherCheckpoints(const std::string& folder, const std::string& name);

// Makes `prefix` the latest in its folder's `checkpoint` file. If `keep` is above 0, it then deletes the oldest of
// those in that folder that the file lists, to leave `keep`.
void RecordCheckpoint(const std::string& prefix, int keep = 0);
// The same, but as the first of a new list. The files of the old list stay.
void RecordFirstCheckpoint(const std::string& prefix);

// The number after a prefix's last dash, or -1.
int64_t StepOf(const std::string& prefix);

// Deletes the index, data and .meta files of a V2 checkpoint.
void RemoveCheckpoint(const std::string& prefix);

}  // namespace sluice::internal
