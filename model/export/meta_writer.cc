#include "model/export/meta_writer.h"

#include <algorithm>

#include "io/file.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "model/load/meta_graph.h"
#include "ops/lookup/table_nodes.h"

namespace sluice::internal {
namespace {

// The node that reads a variable, under the name that TensorFlow gives it.
Output Snapshot(GraphEditor& draft, const Variable& variable) {
  const Output handle = draft.Find(variable.handle);
  const std::string op = variable.is_resource() ? "ReadVariableOp" : "Identity";
  const std::string name = variable.name() + (variable.is_resource() ? "/Read/ReadVariableOp" : "/read");
  const Operation node = draft.Find(name);
  if (node && node.type() == op && node.inputs() == std::vector{handle} && node.control_inputs().empty()) {
    return {node, 0};
  }
  return draft.Add(draft.UniqueName(name), op, {handle}, {{variable.is_resource() ? "dtype" : "T", variable.dtype()}});
}

proto::VariableDef Describe(GraphEditor& draft, const Variable& variable, const VariableKey* key) {
  proto::VariableDef def;
  def.set_variable_name(variable.handle.name());
  def.set_is_resource(variable.is_resource());
  def.set_trainable(variable.trainable);
  def.set_snapshot_name(Snapshot(draft, variable).name());
  if (const Operation initializer = variable.initializer; initializer && draft.Find(initializer.name())) {
    def.set_initializer_name(initializer.name());
    if (initializer.num_inputs() == 2) def.set_initial_value_name(initializer.input(1).name());
  } else {  // TensorFlow insists on one.
    def.set_initializer_name(draft.AddGroup(draft.UniqueName(variable.name() + "/no_initializer"), {}).name());
  }
  if (key && key->slice) {
    proto::SaveSliceInfoDef& slice = *def.mutable_save_slice_info_def();
    const Shape shape = key->slice->shape();
    slice.set_full_name(key->key);
    slice.mutable_full_shape()->Add(key->slice->whole.dims().begin(), key->slice->whole.dims().end());
    slice.mutable_var_offset()->Add(key->slice->start.begin(), key->slice->start.end());
    slice.mutable_var_shape()->Add(shape.dims().begin(), shape.dims().end());
  }
  return def;
}

void WriteTensorInfo(Output tensor, const std::string& name, proto::TensorInfo& info) {
  info.set_name(name);
  if (tensor.index() < 0) return;
  info.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ShapeToProto(tensor.shape(), info.mutable_tensor_shape());
}

// The tensors of one node that saves or restores.
struct SaverTensors {
  // Returns its place.
  int Add(const std::string& key, DType dtype, const std::optional<TensorSlice>& slice = std::nullopt) {
    keys.push_back(key);
    slices.push_back(slice ? slice->ToSpec() : "");
    dtypes.push_back(dtype);
    return static_cast<int>(keys.size()) - 1;
  }

  Operation AddNode(GraphEditor& draft, const std::string& name, std::string_view op, Output path,
                    const std::vector<Output>& values = {}) const {
    const auto constant = [&](const std::string& suffix, const std::vector<std::string>& texts) {
      Tensor tensor(DType::kString, {std::ssize(texts)});
      std::copy(texts.begin(), texts.end(), tensor.mutable_values<String>().begin());
      return draft.AddConst(name + suffix, tensor);
    };
    std::vector<Output> inputs = {path, constant("/tensor_names", keys), constant("/shape_and_slices", slices)};
    inputs.insert(inputs.end(), values.begin(), values.end());
    return draft.Add(name, op, std::move(inputs), {{"dtypes", dtypes}}).op();
  }

  std::vector<std::string> keys, slices;
  std::vector<DType> dtypes;
};

DType KeyTypeOf(Output table) { return table.op().attrs().Get<DType>("key_dtype"); }
DType ValueTypeOf(Output table) { return table.op().attrs().Get<DType>("value_dtype"); }

Operation AddSaveOp(GraphEditor& draft, const SaverLayout& layout, const std::string& prefix, Output path) {
  SaverTensors saved;
  std::vector<Output> values;
  for (const VariableKey& key : layout.keys) {
    const Variable& variable = key.variable;
    saved.Add(key.key, variable.dtype(), key.slice);
    for (const std::string& copy : key.copy_keys) saved.Add(copy, variable.dtype());
    values.resize(saved.keys.size(), variable.is_resource() ? Snapshot(draft, variable) : draft.Find(variable.handle));
  }
  for (const TableKey& key : layout.tables) {
    const Attrs types = {{"Tkeys", KeyTypeOf(key.table)}, {"Tvalues", ValueTypeOf(key.table)}};
    const Operation contents =
        draft.Add(draft.UniqueName(prefix + "table"), TableExportOp(key.table.dtype()), {draft.Find(key.table)}, types);
    saved.Add(key.keys, KeyTypeOf(key.table));
    saved.Add(key.values, ValueTypeOf(key.table));
    values.insert(values.end(), {Output(contents, 0), Output(contents, 1)});
  }
  for (const auto& [key, value] : layout.constants) {
    saved.Add(key, value.dtype());
    values.push_back(draft.AddConst(draft.UniqueName(prefix + "description"), value));
  }
  return saved.AddNode(draft, prefix + "SaveV2", "SaveV2", path, values);
}

Operation AddRestoreOp(GraphEditor& draft, const SaverLayout& layout, const std::string& prefix, Output path) {
  SaverTensors restored;
  for (const VariableKey& key : layout.keys) restored.Add(key.key, key.variable.dtype(), key.slice);
  for (const TableKey& key : layout.tables) {
    restored.Add(key.keys, KeyTypeOf(key.table));
    restored.Add(key.values, ValueTypeOf(key.table));
  }
  const Operation restore = restored.AddNode(draft, prefix + "RestoreV2", "RestoreV2", path);
  std::vector<Operation> steps;
  int next = 0;
  for (const VariableKey& key : layout.keys) {
    const bool is_resource = key.variable.is_resource();
    steps.push_back(draft.Add(StrCat(prefix, "Assign_", next), is_resource ? "AssignVariableOp" : "Assign",
                              {draft.Find(key.variable.handle), Output(restore, next)},
                              {{is_resource ? "dtype" : "T", key.variable.dtype()}}));
    next += 1;
  }
  for (const TableKey& key : layout.tables) {
    steps.push_back(AddTableImport(draft, StrCat(prefix, "Import_", next), draft.Find(key.table), Output(restore, next),
                                   Output(restore, next + 1)));
    next += 2;
  }
  return draft.AddGroup(prefix + "restore_all", std::move(steps));
}

}  // namespace

bool IsStillVariable(const GraphEditor& draft, const Variable& variable) {
  const Operation node = draft.Find(variable.name());
  return node && node.type() == variable.handle.op().type();
}

Operation AddTableImport(GraphEditor& draft, const std::string& name, Output table, Output keys, Output values) {
  return draft.Add(name, TableImportOp(table.dtype()), {table, keys, values},
                   {{"Tin", KeyTypeOf(table)}, {"Tout", ValueTypeOf(table)}});
}

proto::SaverDef AddSaver(GraphEditor& draft, const SaverLayout& layout) {
  const std::string prefix = draft.UniquePrefix("save");
  const Output path = draft.Add(prefix + "Const", "PlaceholderWithDefault",
                                {draft.AddConst(prefix + "filename", Tensor::Scalar("model"))},
                                {{"dtype", DType::kString}, {"shape", Shape()}});
  const Operation save = AddSaveOp(draft, layout, prefix, path);
  const Output saved = draft.Add(prefix + "control_dependency", "Identity", {path}, {{"T", DType::kString}});
  draft.AddControlInput(saved, save);

  proto::SaverDef saver;
  saver.set_filename_tensor_name(path.name());
  saver.set_save_tensor_name(saved.name());
  saver.set_restore_op_name(AddRestoreOp(draft, layout, prefix, path).name());
  // TensorFlow's defaults.
  saver.set_max_to_keep(5);
  saver.set_keep_checkpoint_every_n_hours(10000);
  saver.set_version(proto::SaverDef::V2);
  return saver;
}

void WriteCollections(const Graph& graph, const std::vector<VariableKey>& keys, bool whole, GraphEditor& draft,
                      proto::MetaGraphDef& meta) {
  auto& collections = *meta.mutable_collection_def();
  if (!whole) collections.clear();
  for (const std::string& name : graph.collection_names()) {
    collections.erase(name);
    for (const Output member : graph.collection(name)) {
      if (!draft.Find(member.op().name())) continue;
      collections[name].mutable_node_list()->add_value(member.index() < 0 ? member.op().name() : member.name());
    }
  }
  for (const char* name : kVariableCollections) collections.erase(name);
  collections.erase("savers");  // They may have been replaced.
  collections.erase("global_step");
  const std::vector<Output> steps = graph.collection("global_step");
  std::unordered_map<std::string, const VariableKey*> key_of;
  for (const VariableKey& key : keys) key_of[key.variable.name()] = &key;
  for (const Variable& variable : graph.variables()) {
    if (!IsStillVariable(draft, variable)) continue;
    const std::string bytes = ToBinary(Describe(draft, variable, key_of[variable.name()]));
    collections[variable.local ? "local_variables" : "variables"].mutable_bytes_list()->add_value(bytes);
    if (variable.trainable) collections[std::string("trainable_variables")].mutable_bytes_list()->add_value(bytes);
    if (!steps.empty() && steps[0].op() == variable.handle.op()) {
      collections["global_step"].mutable_bytes_list()->add_value(bytes);
    }
  }
}

proto::SignatureDef SignatureToProto(const SignatureDef& signature, const std::function<std::string(Output)>& name_of) {
  proto::SignatureDef def;
  def.set_method_name(signature.method);
  const auto write = [&](const std::map<std::string, Output>& tensors, auto& infos) {
    for (const auto& [key, tensor] : tensors) WriteTensorInfo(tensor, name_of(tensor), infos[key]);
    for (const auto& [key, tensor] : tensors) {  // Joins the parts of sparse tensors again.
      const std::string base = key.substr(0, key.rfind('/'));
      const std::string indices = base + "/indices", shape = base + "/dense_shape";
      if (key != base + "/values" || !infos.contains(indices) || !infos.contains(shape) || infos.contains(base))
        continue;
      proto::TensorInfo sparse;
      sparse.set_dtype(infos[key].dtype());
      sparse.mutable_tensor_shape()->set_unknown_rank(true);
      sparse.mutable_coo_sparse()->set_values_tensor_name(infos[key].name());
      sparse.mutable_coo_sparse()->set_indices_tensor_name(infos[indices].name());
      sparse.mutable_coo_sparse()->set_dense_shape_tensor_name(infos[shape].name());
      for (const std::string& part : {key, indices, shape}) infos.erase(part);
      infos[base] = sparse;
    }
  };
  write(signature.inputs, *def.mutable_inputs());
  write(signature.outputs, *def.mutable_outputs());
  return def;
}

void WriteInitialization(const std::vector<ModelInfo::Asset>& assets, Operation init_op, proto::MetaGraphDef& meta) {
  auto& collections = *meta.mutable_collection_def();
  for (const char* name : kInitCollections) collections.erase(name);
  for (const char* name : kAssetCollections) collections.erase(name);
  collections.erase("serving_signatures");
  if (init_op) collections[kInitCollections[0]].mutable_node_list()->add_value(init_op.name());
  meta.clear_asset_file_def();
  for (const ModelInfo::Asset& asset : assets) {
    proto::AssetFileDef& def = *meta.add_asset_file_def();
    def.mutable_tensor_info()->set_name(asset.tensor.name());
    def.set_filename(BaseName(asset.path));
    auto& packed = *collections[kAssetCollections[0]].mutable_any_list()->add_value();
    packed.set_type_url("type.googleapis.com/tensorflow.AssetFileDef");
    packed.set_value(ToBinary(def));
  }
}

}  // namespace sluice::internal
