// What a checkpoint of a graph holds, and under which keys. It is read from the nodes of the graph's savers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/checkpoint/reader.h"
#include "sluice/graph.h"

namespace sluice::internal {

// A TensorFlow 2 checkpoint's description of its objects, without which TensorFlow restores none of them.
inline constexpr const char* kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
// A GraphDef has no place to name its saver. So among several, an export sets this on the path of the one that it used.
inline constexpr const char* kChosenSaverAttr = "_wrote_the_checkpoint";

struct VariableKey {
  Variable variable;
  std::string key;
  std::optional<TensorSlice> slice;  // For one part of a partitioned variable.
  bool required = true;              // False if the graph has a saver, and that leaves it out.
  bool is_in_saver = false;          // Whether the saver assigns `key` straight to it.
  // Keras 3 saves each weight twice: as the variable that its functions read, and as one that only the saver reads.
  // These are the keys of such copies, and the variables that hold them.
  std::vector<std::string> copy_keys;
  std::vector<Variable> copies;
};

// A mutable table's contents are two tensors.
struct TableKey {
  Output table;
  std::string keys, values;
  bool is_in_saver = false;
};

// What a saver writes that is neither a variable nor a table, and that its restore op needs.
struct ComputedKey {
  Output tensor;
  std::string key;
  std::optional<TensorSlice> slice;
};

struct SaverLayout {
  SaverLayout() = default;
  // Follows the saver of `restore_op`. If that is null, it is the one that an export marked, or else the one that reads
  // the most of `checkpoint`, or else the largest. Throws kInvalidArgument if two fit as well and disagree.
  explicit SaverLayout(const Graph& graph, Operation restore_op = {}, const CheckpointReader* checkpoint = nullptr);

  // Whether the graph has state that only a checkpoint can supply.
  bool NeedsCheckpoint() const;

  std::vector<VariableKey> keys;  // For every variable that is saved or is not local, but for copies.
  std::vector<TableKey> tables;
  std::map<std::string, Tensor> constants;  // What the savers write that never changes, such as the graph of objects.
  std::vector<ComputedKey> computed;

  Operation saver_path;  // The node that gives the saver its checkpoint's name. Null if there is no saver.
  int savers = 0;
  bool opaque = false;   // It computes on what it reads, or restores other state, so only its own op can do its work.
  bool reads_v2 = true;  // False if it has the ops that read only V1 checkpoints.
};

// The keys that a graph of objects names. A table has one, to which its two tensors add "-keys" and "-values".
std::set<std::string> KeysOfObjects(const Tensor& description);

// The first tensor up a chain of Identity nodes.
Output SkipIdentities(Output tensor);

// The nodes that fill lookup tables from constants and files.
std::vector<Operation> TableInitializers(const Graph& graph);
// The node that makes the table which `op` works on.
Operation TableOf(Operation op);

}  // namespace sluice::internal
