#include "model/export/meta_writer.h"

#include <algorithm>

#include "graph/ir/node.h"
#include "io/file.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "model/load/meta_graph.h"

namespace sluice::internal {
namespace {

bool IsStillVariable(const GraphEditor& editor, const Variable& variable) {
  const proto::NodeDef* node = editor.Find(variable.name());
  return node && node->op() == variable.handle.op().type();
}

// The node that reads a variable, under the name that TensorFlow gives it.
std::string Snapshot(GraphEditor& editor, const Variable& variable) {
  const std::string op = variable.is_resource() ? "ReadVariableOp" : "Identity";
  const std::string name = variable.name() + (variable.is_resource() ? "/Read/ReadVariableOp" : "/read");
  const proto::NodeDef* node = editor.Find(name);
  if (node && node->op() == op && node->input_size() == 1 && NodeNameOf(node->input(0)) == variable.name()) return name;
  const Attrs attrs = {{variable.is_resource() ? "dtype" : "T", variable.dtype()}};
  return editor.Add(editor.UniqueName(name), op, {variable.name()}, attrs).name();
}

proto::VariableDef Describe(GraphEditor& editor, const Variable& variable, const VariableKey* key) {
  proto::VariableDef def;
  def.set_variable_name(variable.handle.name());
  def.set_is_resource(variable.is_resource());
  def.set_trainable(variable.trainable);
  def.set_snapshot_name(Snapshot(editor, variable) + ":0");
  if (const Operation initializer = variable.initializer; initializer && editor.Find(initializer.name())) {
    def.set_initializer_name(initializer.name());
    if (initializer.num_inputs() == 2) def.set_initial_value_name(initializer.input(1).name());
  } else {  // TensorFlow insists on one.
    def.set_initializer_name(editor.Add(editor.UniqueName(variable.name() + "/no_initializer"), "NoOp", {}).name());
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

}  // namespace

proto::SaverDef AddSaver(GraphEditor& editor, const std::vector<VariableKey>& keys) {
  const std::string prefix = editor.UniquePrefix("save");
  Tensor names(DType::kString, {std::ssize(keys)}), slices(DType::kString, {std::ssize(keys)});
  std::vector<DType> dtypes;
  std::vector<std::string> inputs = {prefix + "Const", prefix + "tensor_names", prefix + "shape_and_slices"};
  const std::vector<std::string> restore_inputs = inputs;
  std::vector<std::string> assignments;
  for (size_t i = 0; i < keys.size(); ++i) {
    const Variable& variable = keys[i].variable;
    names.mutable_values<String>()[i] = keys[i].key;
    if (keys[i].slice) slices.mutable_values<String>()[i] = keys[i].slice->ToSpec();
    dtypes.push_back(variable.dtype());
    inputs.push_back(variable.is_resource() ? Snapshot(editor, variable) : variable.name());
  }
  editor.AddConst(prefix + "filename", Tensor::Scalar("model"));
  editor.Add(inputs[0], "PlaceholderWithDefault", {prefix + "filename"},
             {{"dtype", DType::kString}, {"shape", Shape()}});
  editor.AddConst(inputs[1], names);
  editor.AddConst(inputs[2], slices);
  editor.Add(prefix + "SaveV2", "SaveV2", inputs, {{"dtypes", dtypes}});
  editor.Add(prefix + "control_dependency", "Identity", {inputs[0], StrCat("^", prefix, "SaveV2")},
             {{"T", DType::kString}});
  editor.Add(prefix + "RestoreV2", "RestoreV2", restore_inputs, {{"dtypes", dtypes}});
  for (size_t i = 0; i < keys.size(); ++i) {
    const Variable& variable = keys[i].variable;
    const std::string name = StrCat(prefix, "Assign_", i);
    editor.Add(name, variable.is_resource() ? "AssignVariableOp" : "Assign",
               {variable.name(), StrCat(prefix, "RestoreV2:", i)},
               {{variable.is_resource() ? "dtype" : "T", dtypes[i]}});
    assignments.push_back("^" + name);
  }
  editor.Add(prefix + "restore_all", "NoOp", assignments);

  proto::SaverDef saver;
  saver.set_filename_tensor_name(inputs[0] + ":0");
  saver.set_save_tensor_name(prefix + "control_dependency:0");
  saver.set_restore_op_name(prefix + "restore_all");
  saver.set_max_to_keep(5);
  saver.set_keep_checkpoint_every_n_hours(10000);
  saver.set_version(proto::SaverDef::V2);
  return saver;
}

void WriteCollections(const Graph& graph, const std::vector<VariableKey>& keys, bool whole, GraphEditor& editor,
                      proto::MetaGraphDef& meta) {
  auto& collections = *meta.mutable_collection_def();
  if (!whole) collections.clear();
  for (const std::string& name : graph.collection_names()) {
    collections.erase(name);
    for (const Output member : graph.collection(name)) {
      if (!editor.Find(member.op().name())) continue;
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
    if (!IsStillVariable(editor, variable)) continue;
    const std::string bytes = ToBinary(Describe(editor, variable, key_of[variable.name()]));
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

void WriteInitialization(const std::vector<ModelInfo::Asset>& assets, const std::string& init_op,
                         proto::MetaGraphDef& meta) {
  auto& collections = *meta.mutable_collection_def();
  for (const char* name : kInitCollections) collections.erase(name);
  for (const char* name : kAssetCollections) collections.erase(name);
  collections.erase("serving_signatures");
  if (!init_op.empty()) collections[kInitCollections[0]].mutable_node_list()->add_value(init_op);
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
