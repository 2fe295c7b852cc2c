// Moving variables between a session and checkpoints.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/checkpoint/reader.h"
#include "sluice/session.h"

namespace sluice::internal {

inline constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";

// Where a checkpoint keeps one variable.
struct VariableKey {
  Variable variable;
  std::string key;
  std::optional<TensorSlice> slice;  // For one part of a partitioned variable.
  bool required = true;              // False if the graph has a saver, and that leaves it out.
};

// What a graph's saver does, read from its nodes.
struct SaverLayout {
  // `restore_op` chooses among several savers. If it is null, a variable follows the first that restores it.
  explicit SaverLayout(const Graph& graph, Operation restore_op = {});

  std::vector<VariableKey> keys;  // For every variable that is saved, or is not local.
  bool opaque = false;            // It restores something else too, such as a table.
  bool has_object_graph = false;  // It reads a TensorFlow 2 checkpoint's description of its objects too.
  bool reads_v2 = true;           // False if it has the ops that read only V1 checkpoints.
};

// Throws, listing every variable that is required and missing (kNotFound), or has another type or shape. With `partial`
// it drops them instead. Returns the keys that the checkpoint has, which fall back on the variables' own names.
std::vector<VariableKey> MatchCheckpoint(std::vector<VariableKey> keys, const CheckpointReader& checkpoint,
                                         bool partial = false);
// Reads them all before it sets any.
void RestoreKeys(Session& session, const std::vector<VariableKey>& keys, const CheckpointReader& checkpoint);
std::vector<SavedTensor> TensorsToSave(const Session& session, const std::vector<VariableKey>& keys);

}  // namespace sluice::internal
