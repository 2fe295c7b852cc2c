// Moving variables and mutable tables between a session and checkpoints.
#pragma once

#include <string>
#include <vector>

#include "model/saver_layout.h"
#include "sluice/session.h"

namespace sluice::internal {

// A mutable table's keys and values, as a checkpoint has them.
struct TableContents {
  Output table;
  Tensor keys, values;
};

TableContents GetTable(const Session& session, Output table);
void SetTable(Session& session, const TableContents& contents);

// Throws, listing every variable that is required and missing (kNotFound), or has another type or shape. With `partial`
// it drops them instead. Returns the keys that the checkpoint has. A checkpoint that has none of the keys which the
// saver gives in place of variables' names goes by those names.
std::vector<VariableKey> MatchCheckpoint(std::vector<VariableKey> keys, const CheckpointReader& checkpoint,
                                         bool partial = false);
// Nothing if the checkpoint lacks it. Throws kInvalidArgument if it has it with other types.
std::optional<TableContents> ReadTable(const TableKey& key, const CheckpointReader& checkpoint);
// Reads all the variables before it sets anything.
void RestoreKeys(Session& session, const std::vector<VariableKey>& keys, const CheckpointReader& checkpoint,
                 const std::vector<TableContents>& tables = {});

// All that `layout` lists, as the session holds it now. A copy of a weight has the weight's value.
std::vector<SavedTensor> TensorsToSave(const Session& session, const SaverLayout& layout);
// Drops the variables that the saver leaves out and whose names it gives to others, as it does a moving average's.
void DropShadowedKeys(SaverLayout& layout);

}  // namespace sluice::internal
