#include "model/saver_layout.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "graph/algorithms/walk.h"
#include "graph/ir/graph_impl.h"
#include "io/message.h"
#include "ops/lookup/table_nodes.h"
#include "sluice/op_traits.h"
#include "sluice/proto/checkpoint.pb.h"

namespace sluice::internal {
namespace {

// The inputs of the ops that save and restore begin with these. The oldest of them have no slices.
constexpr int kPathInput = 0, kKeysInput = 1, kSlicesInput = 2;

struct Place {
  std::string key;
  std::optional<TensorSlice> slice;
};

// Element `i` of a constant input, or nothing if it is no such thing.
std::optional<std::string> ConstantText(Operation op, int input, int i) {
  const Tensor* value = op.input(input).constant();
  if (!value || value->dtype() != DType::kString || i >= value->size()) return std::nullopt;
  return std::string(value->values<String>()[i]);
}

// Of the `i`th tensor that a node saves or restores. Nothing if that is known only in a run.
std::optional<Place> PlaceAt(Operation op, int i, bool has_slices) {
  const std::optional<std::string> key = ConstantText(op, kKeysInput, i);
  const std::optional<std::string> slice = has_slices ? ConstantText(op, kSlicesInput, i) : "";
  if (!key || !slice) return std::nullopt;
  return Place{*key, TensorSlice::Parse(*slice)};
}

// Where `value` was read from, if it comes straight out of a checkpoint.
std::optional<Place> PlaceOf(Output value) {
  value = SkipIdentities(value);
  if (!value.op().Is(Trait::kRestores)) return std::nullopt;
  return PlaceAt(value.op(), value.index(), value.op().num_inputs() > kSlicesInput);
}

// The variable whose value this is. Null if it is anything else.
const Node* VariableReadBy(Output value) {
  value = SkipIdentities(value);
  return VariableBehind(NodeOf(value).Computes("ReadVariableOp") ? value.op().input(0) : value);
}

// One saver, as the nodes after its restore ops show it.
struct Saver {
  Saver(const Consumers& consumers, const std::vector<const Node*>& restores, const NodeSet* within) {
    path = SkipIdentities(restores[0]->inputs[kPathInput]).op();
    for (const Node* restore : restores) {
      reads_v2 = reads_v2 && restore->Computes("RestoreV2");
      for (int i = 0; i < std::ssize(restore->outputs); ++i) {
        if (const std::optional<Place> place = PlaceOf(restore->output(i))) keys.insert(place->key);
      }
    }
    Walk(consumers.nodes(), restores, [&](const Node& node, Follow follow) {
      if (!node.def || node.Has(Effect::kWritesState)) return AddWriter(Operation(&node));
      for (const Consumers::Use& use : consumers.Of(node)) {
        if (!use.is_control() && (!within || within->Contains(*use.node))) follow(*use.node);
      }
    });
  }

  void AddWriter(Operation op) {
    const Node* variable = op.is_supported() ? VariableBehind(op.input(0)) : nullptr;
    if (variable) covered.insert(variable->id);
    if (variable && op.Is(Trait::kAssigns)) {
      if (const std::optional<Place> place = PlaceOf(op.input(1))) {
        variables.emplace(variable->id, *place);
        own_names += int{place->key == variable->name};
        return;
      }
    }
    if (FillsTable(NodeOf(op)) && op.num_inputs() == 3 && IsTable(NodeOf(TableOf(op)))) {
      const std::optional<Place> table_keys = PlaceOf(op.input(1)), values = PlaceOf(op.input(2));
      if (table_keys && values) return tables.push_back({TableOf(op).output(), table_keys->key, values->key, true});
    }
    opaque = true;
  }

  // Higher is likelier to have written `checkpoint`. A plain saver beats one that puts averages in the weights' place.
  std::tuple<bool, bool, size_t, int> Rank(const CheckpointReader* checkpoint) const {
    const auto is_there = [&](const std::string& key) { return !checkpoint || checkpoint->Find(key); };
    const bool fits = std::ranges::all_of(keys, is_there);
    return {IsMarked(), fits, keys.size(), own_names};
  }
  bool IsMarked() const { return path.attrs().Find(kChosenSaverAttr) != nullptr; }
  bool AgreesWith(const Saver& other) const {
    return std::ranges::equal(variables, other.variables, [](const auto& a, const auto& b) {
      return a.first == b.first && a.second.key == b.second.key;
    });
  }

  Operation path;
  std::set<std::string> keys;      // All that it reads.
  std::map<int, Place> variables;  // Those that it assigns to as it read them, by their nodes' ids.
  std::set<int> covered;           // Those, and the variables that it gives a value in another way.
  std::vector<TableKey> tables;
  int own_names = 0;  // How many of `variables` have their own names as keys.
  bool opaque = false, reads_v2 = true;
};

// The restore ops of one saver share the node that gives them their path.
std::vector<Saver> SaversAmong(const Consumers& consumers, const std::vector<const Node*>& restores) {
  std::map<int, std::vector<const Node*>> by_path;
  for (const Node* restore : restores)
    by_path[SkipIdentities(restore->inputs[kPathInput]).op().id()].push_back(restore);
  std::vector<Saver> savers;
  savers.reserve(by_path.size());
  for (const auto& [path, ops] : by_path) savers.emplace_back(consumers, ops, nullptr);
  std::erase_if(savers, [](const Saver& saver) { return saver.covered.empty() && saver.tables.empty(); });
  return savers;
}

const Saver& Likeliest(const std::vector<Saver>& savers, const CheckpointReader* checkpoint) {
  const Saver& best = *std::ranges::max_element(savers, {}, [&](const Saver& saver) { return saver.Rank(checkpoint); });
  if (!checkpoint || checkpoint->goes_by_variable_names() || !std::get<1>(best.Rank(checkpoint))) return best;
  for (const Saver& other : savers) {
    if (other.Rank(checkpoint) != best.Rank(checkpoint) || other.keys != best.keys || other.AgreesWith(best)) continue;
    throw InvalidArgument("the savers of '", best.path.name(), "' and '", other.path.name(),
                          "' both fit the checkpoint '", checkpoint->prefix(),
                          "', but give its values to different variables; load the .meta file, ",
                          "which names its saver");
  }
  return best;
}

// Each tensor that any saver of the graph writes.
std::vector<ComputedKey> SavedTensors(NodeList nodes) {
  std::vector<ComputedKey> saved;
  for (const Node* node : NodesWhere(nodes, [](const Node& node) { return node.Is(Trait::kSaves) && node.def; })) {
    const Operation op(node);
    const Tensor* keys = op.input(kKeysInput).constant();
    const int first = keys ? op.num_inputs() - static_cast<int>(keys->size()) : 0;
    if (first != kSlicesInput && first != kSlicesInput + 1) continue;
    for (int i = 0; first + i < op.num_inputs(); ++i) {
      const std::optional<Place> place = PlaceAt(op, i, /*has_slices=*/first > kSlicesInput);
      if (place) saved.push_back({op.input(first + i), place->key, place->slice});
    }
  }
  return saved;
}

// Builds a SaverLayout. Variables go by the ids of their nodes.
class LayoutReader {
 public:
  LayoutReader(const Graph& graph, SaverLayout& layout)
      : graph_(graph), layout_(layout), variables_(graph.variables()), nodes_(NodesOf(graph)) {}

  void Read(Operation restore_op, const CheckpointReader* checkpoint) {
    saved_ = SavedTensors(nodes_);
    FindConstants();
    FindCopies();
    ChooseSaver(restore_op, checkpoint);
    ListVariables();
    ListTables();
    ListComputed();
  }

 private:
  void FindConstants() {
    for (const ComputedKey& saved : saved_) {
      const Tensor* value = SkipIdentities(saved.tensor).constant();
      // TensorFlow 1 feeds its descriptions in place of empty constants.
      const bool is_text = value && value->dtype() == DType::kString && value->rank() == 0;
      if (is_text && !value->scalar<String>().view().empty()) layout_.constants[saved.key] = *value;
    }
  }

  // TensorFlow 2 gives a variable of its graph of objects no initializer, but for Keras 3's copy of a weight, which
  // starts as a read of that weight.
  void FindCopies() {
    if (!layout_.constants.contains(kObjectGraphKey)) return;
    const std::set<std::string> object_keys = KeysOfObjects(layout_.constants.at(kObjectGraphKey));
    for (const ComputedKey& saved : saved_) {
      const Node* variable = object_keys.contains(saved.key) ? VariableReadBy(saved.tensor) : nullptr;
      if (variable) object_keys_[variable->id].insert(saved.key);
    }
    for (const Variable& variable : variables_) {
      const int id = variable.handle.op().id();
      if (!object_keys_.contains(id) || !variable.initializer || !variable.initializer.Is(Trait::kAssigns)) continue;
      const Node* original = VariableReadBy(variable.initializer.input(1));
      if (!original || original->id == id) continue;
      copies_[original->id].push_back(variable);
      is_copy_.insert(id);
      object_keys_[original->id].merge(std::set(object_keys_[id]));
    }
  }

  void ChooseSaver(Operation restore_op, const CheckpointReader* checkpoint) {
    std::vector<const Node*> restores =
        NodesWhere(nodes_, [](const Node& node) { return node.def && node.Is(Trait::kRestores); });
    has_saver_ = static_cast<bool>(restore_op);
    if (restores.empty() && !restore_op) return;
    const Consumers consumers(nodes_);
    all_savers_ = SaversAmong(consumers, restores);
    if (restore_op) {
      const NodeSet needed = Upstream(nodes_, {restore_op.node()});
      std::erase_if(restores, [&](const Node* restore) { return !needed.Contains(*restore); });
      if (!restores.empty()) saver_.emplace(consumers, restores, &needed);
      layout_.opaque = std::ranges::any_of(needed.InOrder(), [](const Node* node) { return !node->def; });
    } else if (!all_savers_.empty()) {
      saver_ = Likeliest(all_savers_, checkpoint);
      is_guessed_ = !saver_->IsMarked();
    }
    layout_.savers = static_cast<int>(all_savers_.size());
    if (!saver_) return;
    has_saver_ = true;
    layout_.saver_path = saver_->path;
    layout_.opaque = layout_.opaque || saver_->opaque;
    layout_.reads_v2 = saver_->reads_v2;
  }

  const Place* PlaceInSaver(const Variable& variable) const {
    if (!saver_) return nullptr;
    const auto found = saver_->variables.find(variable.handle.op().id());
    return found == saver_->variables.end() ? nullptr : &found->second;
  }

  // Where nothing says which saver is the graph's own, a variable that any of them covers has trained values.
  bool IsCovered(int id) const {
    const auto covers = [&](const Saver& saver) { return saver.covered.contains(id); };
    if (is_guessed_) return std::ranges::any_of(all_savers_, covers);
    return saver_ && covers(*saver_);
  }

  void ListVariables() {
    for (const Variable& variable : variables_) {
      const int id = variable.handle.op().id();
      if (is_copy_.contains(id)) continue;
      VariableKey key{.variable = variable, .key = variable.name(), .copies = copies_[id]};
      const Place* place = PlaceInSaver(variable);
      key.is_in_saver = place != nullptr;
      // tf.saved_model.save gives Keras 3's weights a key only through their copies.
      if (!place && !key.copies.empty()) place = PlaceInSaver(key.copies[0]);
      if (place) {
        key.key = place->key;
        key.slice = place->slice;
      } else if (has_saver_) {
        key.required = IsCovered(id);
      } else {
        key.required = variable.dtype() != DType::kString || !variable.initializer;  // That holds an asset's path.
      }
      if (variable.local && !place && !IsCovered(id)) continue;
      std::ranges::remove_copy(object_keys_[id], std::back_inserter(key.copy_keys), key.key);
      layout_.keys.push_back(std::move(key));
    }
  }

  void ListTables() {
    std::unordered_set<Operation, HandleHash> settled;
    const auto add = [&](TableKey key, bool is_in_saver) {
      key.is_in_saver = is_in_saver;
      if (settled.insert(key.table.op()).second) layout_.tables.push_back(std::move(key));
    };
    if (saver_) {
      for (const TableKey& key : saver_->tables) add(key, true);
    }
    for (const Saver& other : all_savers_) {
      for (const TableKey& key : other.tables) add(key, false);
    }
    // A table that no saver covers gets the keys that TensorFlow would give it, unless it is filled at each load.
    for (const Operation filler : TableInitializers(graph_)) settled.insert(TableOf(filler));
    for (const Node* table : NodesWhere(nodes_, [](const Node& node) { return IsMutableTable(node); })) {
      const auto is_constant = [](Output input) { return input.constant() != nullptr; };
      if (!table->control_inputs.empty() || !std::ranges::all_of(table->inputs, is_constant)) continue;
      add({table->output(), table->name + "-keys", table->name + "-values"}, false);
    }
  }

  void ListComputed() {
    if (!saver_ || !saver_->opaque) return;
    std::set<std::string> wanted = saver_->keys;
    for (const VariableKey& key : layout_.keys) {
      wanted.erase(key.key);
      for (const std::string& copy : key.copy_keys) wanted.erase(copy);
    }
    for (const TableKey& key : layout_.tables) {
      wanted.erase(key.keys);
      wanted.erase(key.values);
    }
    for (const ComputedKey& saved : saved_) {
      if (layout_.constants.contains(saved.key) || !saved.tensor.op().is_supported() || saved.slice) continue;
      if (wanted.erase(saved.key) > 0) layout_.computed.push_back(saved);
    }
  }

  const Graph& graph_;
  SaverLayout& layout_;
  const std::vector<Variable> variables_;
  const NodeList nodes_;
  std::vector<ComputedKey> saved_;
  std::unordered_map<int, std::set<std::string>> object_keys_;  // What the graph of objects calls it and its copies.
  std::unordered_map<int, std::vector<Variable>> copies_;
  std::unordered_set<int> is_copy_;
  std::vector<Saver> all_savers_;
  std::optional<Saver> saver_;
  bool has_saver_ = false, is_guessed_ = false;
};

}  // namespace

SaverLayout::SaverLayout(const Graph& graph, Operation restore_op, const CheckpointReader* checkpoint) {
  LayoutReader(graph, *this).Read(restore_op, checkpoint);
}

bool SaverLayout::NeedsCheckpoint() const {
  return std::ranges::any_of(keys, &VariableKey::required) || std::ranges::any_of(tables, &TableKey::is_in_saver);
}

std::set<std::string> KeysOfObjects(const Tensor& description) {
  std::set<std::string> keys;
  proto::TrackableObjectGraph objects;
  if (description.dtype() != DType::kString || description.size() != 1) return keys;
  if (!TryParseBinary(description.scalar<String>(), objects)) return keys;
  for (const auto& object : objects.nodes()) {
    for (const auto& attribute : object.attributes()) keys.insert(attribute.checkpoint_key());
  }
  return keys;
}

Output SkipIdentities(Output tensor) {
  while (NodeOf(tensor).Computes("Identity")) tensor = tensor.op().input(0);
  return tensor;
}

Operation TableOf(Operation op) { return SkipIdentities(op.input(0)).op(); }

std::vector<Operation> TableInitializers(const Graph& graph) {
  std::vector<Operation> initializers;
  for (const Operation op : graph.operations()) {
    if (!FillsTable(NodeOf(op))) continue;
    // Savers and training steps set a mutable table's contents with the same op.
    const Output contents = SkipIdentities(op.input(op.num_inputs() - 1));
    const bool initializes =
        IsMutableTable(NodeOf(TableOf(op))) ? NodeOf(contents).Computes("Const") : !contents.op().Is(Trait::kRestores);
    if (initializes) initializers.push_back(op);
  }
  return initializers;
}

}  // namespace sluice::internal
