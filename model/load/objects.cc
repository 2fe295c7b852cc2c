#include "model/load/objects.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "io/message.h"
#include "model/saver_layout.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {
namespace {

// The objects in the list that is the attribute `name` of `object`. Nothing if it has no such attribute.
std::optional<std::set<int>> ListIn(const proto::SavedObjectGraph& objects, const proto::SavedObject& object,
                                    std::string_view name) {
  for (const auto& child : object.children()) {
    if (child.local_name() != name || child.node_id() < 0 || child.node_id() >= objects.nodes_size()) continue;
    std::set<int> members;
    for (const auto& member : objects.nodes(child.node_id()).children()) members.insert(member.node_id());
    return members;
  }
  return std::nullopt;
}

// Freezing a Keras layer leaves its variables' own flags alone. It shows only in the lists of the layers and models.
std::set<int> FrozenObjects(const proto::SavedObjectGraph& objects) {
  std::set<int> frozen;
  for (const proto::SavedObject& object : objects.nodes()) {
    const auto all = ListIn(objects, object, "variables"), trainable = ListIn(objects, object, "trainable_variables");
    if (all && trainable) std::ranges::set_difference(*all, *trainable, std::inserter(frozen, frozen.end()));
  }
  return frozen;
}

}  // namespace

// The saver's copy of the graph of objects gives each object's key, and its restore op gives each key's variable.
ObjectVariables::ObjectVariables(const proto::SavedObjectGraph& objects, const Graph& graph, Operation restore_op) {
  const SaverLayout layout(graph, restore_op);
  const auto stored = layout.constants.find(kObjectGraphKey);
  proto::TrackableObjectGraph tracked;
  if (stored == layout.constants.end() || !TryParseBinary(stored->second.scalar<String>(), tracked)) return;
  const std::set<int> frozen_objects = FrozenObjects(objects);
  std::set<std::string> trainable_keys, frozen_keys;
  for (int i = 0; i < std::min(objects.nodes_size(), tracked.nodes_size()); ++i) {
    for (const auto& tensor : tracked.nodes(i).attributes()) {
      if (objects.nodes(i).variable().trainable()) trainable_keys.insert(tensor.checkpoint_key());
      if (frozen_objects.contains(i)) frozen_keys.insert(tensor.checkpoint_key());
    }
  }

  std::unordered_map<int, const VariableKey*> key_of;
  for (const VariableKey& key : layout.keys) key_of[key.variable.handle.op().id()] = &key;
  for (Variable variable : graph.variables()) {
    const VariableKey* key = key_of[variable.handle.op().id()];
    // What the saver leaves out is no weight: the path of an asset, or a stray handle such as Keras 3 writes.
    variable.local = !key || !key->required;
    variable.trainable = !variable.local && trainable_keys.contains(key->key) && IsFloating(variable.dtype());
    const auto is_frozen = [&](const std::string& name) { return frozen_keys.contains(name); };
    if (variable.trainable && (is_frozen(key->key) || std::ranges::any_of(key->copy_keys, is_frozen))) {
      variable.trainable = false;
      frozen.push_back(variable);
    }
    all.push_back(variable);
  }
}

}  // namespace sluice::internal
