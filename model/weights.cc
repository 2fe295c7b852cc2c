#include "model/weights.h"

#include <algorithm>
#include <unordered_map>

#include "graph/algorithms/walk.h"
#include "io/checkpoint/paths.h"
#include "sluice/checkpoint.h"

namespace sluice {
namespace internal {
namespace {

bool IsRestore(Operation op) {
  return op.is_supported() && (op.type() == "RestoreV2" || op.type() == "RestoreSlice" || op.type() == "Restore");
}

Output SkipIdentities(Output output) {
  while (output.op().type() == "Identity" && output.op().num_inputs() == 1) output = output.op().input(0);
  return output;
}

// Element `i` of a constant input, or nothing if it is no such thing.
std::optional<std::string> ConstantText(Operation op, int input, int i) {
  const Tensor* value = op.input(input).constant();
  if (!value || value->dtype() != DType::kString || i >= value->size()) return std::nullopt;
  return std::string(value->values<String>()[i]);
}

// The key, if `op` assigns a restored tensor to a variable.
std::optional<VariableKey> KeyAssignedBy(Operation op) {
  if ((op.type() != "Assign" && op.type() != "AssignVariableOp") || op.num_inputs() != 2) return std::nullopt;
  const Output value = SkipIdentities(op.input(1));
  if (!IsRestore(value.op())) return std::nullopt;
  const auto key = ConstantText(value.op(), 1, value.index());
  const auto slice = value.op().num_inputs() > 2 ? ConstantText(value.op(), 2, value.index()) : "";
  if (!key || !slice) return std::nullopt;
  return VariableKey{{.handle = SkipIdentities(op.input(0))}, *key, TensorSlice::Parse(*slice)};
}

// What keeps `entry` from being restored to the variable, or nothing.
std::string Misfit(const VariableKey& key, const CheckpointReader::Entry& entry) {
  const PartialShape wanted = key.slice ? key.slice->whole : key.variable.shape();
  if (entry.dtype == key.variable.dtype() && wanted.CouldBe(entry.shape) &&
      (!key.slice || key.variable.shape().CouldBe(key.slice->shape()))) {
    return "";
  }
  return StrCat(key.variable.dtype(), wanted, " in the graph, but ", entry.dtype, entry.shape, " in the checkpoint");
}

}  // namespace

SaverLayout::SaverLayout(const Graph& graph, Operation restore_op) {
  std::unordered_map<int, VariableKey> restored;  // By the id of the variable's node.
  int restored_tensors = 0, assigned = 0;
  for (const Operation op : restore_op ? Ancestors(graph, {restore_op}) : graph.operations()) {
    for (int i = 0; IsRestore(op) && i < op.num_outputs(); ++i) {
      ConstantText(op, 1, i) == kObjectGraphKey ? void(has_object_graph = true) : void(++restored_tensors);
    }
    if (IsRestore(op) && op.type() != "RestoreV2") reads_v2 = false;
    if (std::optional<VariableKey> key = KeyAssignedBy(op)) {
      restored.emplace(key->variable.handle.op().id(), *key);
      ++assigned;
    }
  }
  opaque = opaque || (restore_op && assigned < restored_tensors);
  for (const Variable& variable : graph.variables()) {
    if (const auto found = restored.find(variable.handle.op().id()); found != restored.end()) {
      keys.push_back({variable, found->second.key, found->second.slice});
    } else if (!variable.local) {
      keys.push_back({variable, variable.name(), std::nullopt, restored.empty() && !opaque});
    }
  }
}

std::vector<VariableKey> MatchCheckpoint(std::vector<VariableKey> keys, const CheckpointReader& checkpoint,
                                         bool partial) {
  std::vector<VariableKey> matched;
  std::string problems;
  bool missing = false;
  for (VariableKey& key : keys) {
    const std::string& name = key.variable.name();
    if (!checkpoint.Find(key.key) && checkpoint.Find(name)) key = {key.variable, name, std::nullopt, key.required};
    const CheckpointReader::Entry* entry = checkpoint.Find(key.key);
    const std::string problem = entry ? Misfit(key, *entry) : "missing";
    if (problem.empty()) matched.push_back(key);
    if (problem.empty() || partial || !(entry || key.required)) continue;
    problems += StrCat("\n  ", name, key.key == name ? "" : StrCat(" (as '", key.key, "')"), ": ", problem);
    missing = missing || !entry;
  }
  if (problems.empty()) return matched;
  throw Error(missing ? Code::kNotFound : Code::kInvalidArgument,
              StrCat("the checkpoint '", checkpoint.prefix(),
                     "' does not fit the graph, so no variable was restored:", problems));
}

void RestoreKeys(Session& session, const std::vector<VariableKey>& keys, const CheckpointReader& checkpoint) {
  std::vector<Tensor> values;
  values.reserve(keys.size());
  for (const VariableKey& key : keys) values.push_back(checkpoint.Read(key.key, key.slice));
  for (size_t i = 0; i < keys.size(); ++i) session.SetVariable(keys[i].variable, std::move(values[i]));
}

std::vector<SavedTensor> TensorsToSave(const Session& session, const std::vector<VariableKey>& keys) {
  std::vector<SavedTensor> tensors;
  tensors.reserve(keys.size());
  for (const VariableKey& key : keys) tensors.push_back({key.key, session.GetVariable(key.variable), key.slice});
  return tensors;
}

}  // namespace internal

void SaveVariables(const Session& session, const std::string& prefix) {
  internal::WriteBundle(prefix, internal::TensorsToSave(session, internal::SaverLayout(*session.graph()).keys));
  internal::RecordCheckpoint(prefix);
}

std::vector<std::string> RestoreVariables(Session& session, const Checkpoint& checkpoint,
                                          const RestoreOptions& options) {
  std::vector<internal::VariableKey> keys;
  internal::SaverLayout layout(*session.graph());
  for (internal::VariableKey& key : layout.keys) {
    key.required = true;
    if (options.rename) {
      const std::string renamed = options.rename(key.variable.name());
      if (renamed.empty()) continue;
      if (renamed != key.variable.name()) key.key = renamed;
    }
    keys.push_back(key);
  }
  keys = internal::MatchCheckpoint(std::move(keys), checkpoint.impl(), options.partial);
  internal::RestoreKeys(session, keys, checkpoint.impl());
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const internal::VariableKey& key : keys) names.push_back(key.variable.name());
  return names;
}

}  // namespace sluice
