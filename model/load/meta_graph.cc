#include "model/load/meta_graph.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <set>

#include "graph/ir/tensor_name.h"
#include "io/file.h"
#include "io/message.h"
#include "model/load/objects.h"

namespace sluice::internal {
namespace {

const proto::CollectionDef& CollectionOf(const proto::MetaGraphDef& meta, const std::string& name) {
  const auto found = meta.collection_def().find(name);
  return found == meta.collection_def().end() ? proto::CollectionDef::default_instance() : found->second;
}

// A node with no outputs is its output -1, however it is spelled. Throws kNotFound.
Output Member(const Graph& graph, const std::string& name, bool bare_name_is_node) {
  const Operation op = graph.operation(NodeNameOf(name));
  return op.num_outputs() == 0 || (bare_name_is_node && op.name() == name) ? Output(op, -1) : graph.output(name);
}

// The initializer of each variable in a collection. The oldest files list just the variables' names.
std::map<std::string, std::string> ListedVariables(const proto::CollectionDef& collection) {
  std::map<std::string, std::string> listed;
  for (const std::string& name : collection.node_list().value()) listed[NodeNameOf(name)];
  for (const std::string& bytes : collection.bytes_list().value()) {
    proto::VariableDef variable;
    if (TryParseBinary(bytes, variable)) listed[NodeNameOf(variable.variable_name())] = variable.initializer_name();
  }
  return listed;
}

void DeclareVariables(const proto::MetaGraphDef& meta, Graph& graph) {
  const auto global = ListedVariables(CollectionOf(meta, "variables"));
  const auto trainable = ListedVariables(CollectionOf(meta, "trainable_variables"));
  const auto local = ListedVariables(CollectionOf(meta, "local_variables"));
  for (Variable variable : graph.variables()) {
    variable.local = local.contains(variable.name());
    const auto& listed = variable.local ? local : global;
    const auto found = listed.find(variable.name());
    if (found == listed.end()) continue;
    if (const Operation initializer = graph.FindOperation(NodeNameOf(found->second)))
      variable.initializer = initializer;
    variable.trainable = trainable.contains(variable.name());
    graph.DeclareVariable(variable);
  }
}

void FillCollections(const proto::MetaGraphDef& meta, Graph& graph) {
  for (const auto& [name, collection] : meta.collection_def()) {
    std::vector<std::string> members(collection.node_list().value().begin(), collection.node_list().value().end());
    if (name == "global_step" && members.empty()) {
      for (const auto& [variable, initializer] : ListedVariables(collection)) members.push_back(variable + ":0");
    }
    for (const std::string& member : members) {
      try {
        graph.AddToCollection(name, Member(graph, member, /*bare_name_is_node=*/true));
      } catch (const Error&) {  // Tools that prune graphs leave the collections as they were.
      }
    }
  }
}

// Python records a loop's back_prop=False in its contexts alone. They are read by field number, since nothing else in
// them is of use.
void StopGradientsAtExits(const proto::MetaGraphDef& meta, Graph& graph) {
  // WhileContextDef, CondContextDef, and the ControlFlowContextDef that holds either.
  enum class Kind : uint8_t { kLoop, kBranch, kEither };
  constexpr int kBackProp = 3, kExits = 8, kInLoop = 12, kInBranch = 6, kBranchField = 1;
  std::vector<std::pair<Kind, std::string>> pending;
  for (const std::string& bytes : CollectionOf(meta, "while_context").bytes_list().value())
    pending.emplace_back(Kind::kLoop, bytes);
  for (const std::string& bytes : CollectionOf(meta, "cond_context").bytes_list().value())
    pending.emplace_back(Kind::kBranch, bytes);
  while (!pending.empty()) {
    const auto [kind, bytes] = std::move(pending.back());
    pending.pop_back();
    google::protobuf::UnknownFieldSet fields;
    if (!fields.ParseFromString(bytes)) continue;
    bool back_prop = false;
    std::vector<Operation> exits;
    for (int i = 0; i < fields.field_count(); ++i) {
      const google::protobuf::UnknownField& field = fields.field(i);
      if (field.type() == field.TYPE_VARINT && field.number() == kBackProp) back_prop = field.varint() != 0;
      if (field.type() != field.TYPE_LENGTH_DELIMITED) continue;
      if (kind == Kind::kEither) {
        pending.emplace_back(field.number() == kBranchField ? Kind::kBranch : Kind::kLoop, field.length_delimited());
      } else if (field.number() == (kind == Kind::kLoop ? kInLoop : kInBranch)) {
        pending.emplace_back(Kind::kEither, field.length_delimited());
      } else if (kind == Kind::kLoop && field.number() == kExits) {
        exits.push_back(graph.FindOperation(NodeNameOf(field.length_delimited())));
      }
    }
    for (const Operation exit : exits) {
      if (back_prop || !exit || exit.num_outputs() == 0) continue;
      if (!std::ranges::count(graph.collection("stop_gradients"), exit.output(0)))
        graph.AddToCollection("stop_gradients", exit.output(0));
    }
  }
}

void AddTensors(const Graph& graph, const std::string& key, const proto::TensorInfo& info,
                std::map<std::string, Output>& tensors) {
  if (info.has_coo_sparse()) {
    tensors[key + "/indices"] = graph.output(info.coo_sparse().indices_tensor_name());
    tensors[key + "/values"] = graph.output(info.coo_sparse().values_tensor_name());
    tensors[key + "/dense_shape"] = graph.output(info.coo_sparse().dense_shape_tensor_name());
  } else if (info.has_composite_tensor()) {
    int i = 0;
    for (const auto& part : info.composite_tensor().components())
      AddTensors(graph, StrCat(key, "/", i++), part, tensors);
  } else {
    tensors[key] = Member(graph, info.name(), /*bare_name_is_node=*/false);
  }
}

// Adds a SessionBundle's signatures to `meta` in the form that a SavedModel has them.
void ConvertBundleSignatures(proto::MetaGraphDef& meta) {
  const auto& packed = CollectionOf(meta, "serving_signatures").any_list().value();
  proto::Signatures bundle;
  if (packed.empty() || !TryParseBinary(packed[0].value(), bundle)) return;
  auto& named = *bundle.mutable_named_signatures();
  if (bundle.has_default_signature()) named["serving_default"] = bundle.default_signature();
  const auto bind = [](auto* tensors, const std::string& key, const proto::TensorBinding& binding) {
    if (!binding.tensor_name().empty()) (*tensors)[key].set_name(binding.tensor_name());
  };
  for (const auto& [name, old] : named) {
    if (!old.has_regression_signature() && !old.has_classification_signature()) continue;
    proto::SignatureDef& signature = (*meta.mutable_signature_def())[name];
    signature.set_method_name(StrCat("tensorflow/serving/", old.has_regression_signature() ? "regress" : "classify"));
    bind(signature.mutable_inputs(), "inputs", old.regression_signature().input());
    bind(signature.mutable_outputs(), "outputs", old.regression_signature().output());
    bind(signature.mutable_inputs(), "inputs", old.classification_signature().input());
    bind(signature.mutable_outputs(), "classes", old.classification_signature().classes());
    bind(signature.mutable_outputs(), "scores", old.classification_signature().scores());
  }
  // A pair of generic signatures with these names makes one for prediction.
  if (!named.contains("inputs") || !named.contains("outputs")) return;
  const bool taken = meta.signature_def().contains("serving_default");
  proto::SignatureDef& predict = (*meta.mutable_signature_def())[taken ? "predict" : "serving_default"];
  predict.set_method_name("tensorflow/serving/predict");
  for (const auto& [key, to] : named["inputs"].generic_signature().map()) bind(predict.mutable_inputs(), key, to);
  for (const auto& [key, to] : named["outputs"].generic_signature().map()) bind(predict.mutable_outputs(), key, to);
}

std::vector<ModelInfo::Asset> Assets(const proto::MetaGraphDef& meta, const std::string& folder, const Graph& graph) {
  std::vector<ModelInfo::Asset> assets;
  std::set<std::string> seen;
  for (const proto::AssetFileDef& asset : ListedAssets(meta)) {
    const std::string& name = asset.tensor_info().name();
    if (!graph.FindOperation(NodeNameOf(name)) || !seen.insert(name).second) continue;
    assets.push_back({graph.output(name), JoinPath(folder, BaseName(asset.filename()))});
  }
  return assets;
}

}  // namespace

std::vector<proto::AssetFileDef> ListedAssets(const proto::MetaGraphDef& meta) {
  std::vector<proto::AssetFileDef> listed(meta.asset_file_def().begin(), meta.asset_file_def().end());
  // A SessionBundle's AssetFile has the same fields under the same numbers.
  for (const char* collection : kAssetCollections) {
    for (const auto& packed : CollectionOf(meta, collection).any_list().value()) {
      if (!TryParseBinary(packed.value(), listed.emplace_back())) {
        throw InvalidArgument("its list of assets is damaged");
      }
    }
  }
  return listed;
}

std::string NodeNameOf(std::string_view name) { return std::string(ParseTensorName(name).node); }

ModelInfo ReadMetaGraph(proto::MetaGraphDef&& meta, const std::string& assets_folder, Graph& graph,
                        std::vector<std::string>& notes) {
  ModelInfo info;
  info.tags.assign(meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end());
  info.assets = Assets(meta, assets_folder, graph);
  if (!meta.collection_def().empty()) DeclareVariables(meta, graph);
  FillCollections(meta, graph);
  StopGradientsAtExits(meta, graph);
  ConvertBundleSignatures(meta);

  for (const auto& [name, stored] : meta.signature_def()) {
    try {
      SignatureDef signature{.method = stored.method_name()};
      for (const auto& [key, tensor] : stored.inputs()) AddTensors(graph, key, tensor, signature.inputs);
      for (const auto& [key, tensor] : stored.outputs()) AddTensors(graph, key, tensor, signature.outputs);
      if (name == kInitSignature && !signature.outputs.empty()) info.init_op = signature.outputs.begin()->second.op();
      if (name != kInitSignature) info.signatures[name] = signature;
    } catch (const Error& error) {
      notes.push_back(StrCat("the signature '", name, "' is left out: ", error.message()));
    }
  }
  for (const char* name : kInitCollections) {
    const std::vector<Output> members = graph.collection(name);
    if (!info.init_op && !members.empty()) info.init_op = members[0].op();
  }

  const proto::SaverDef& saver = meta.saver_def();
  if (graph.FindOperation(NodeNameOf(saver.filename_tensor_name()))) {
    info.saver_path = graph.output(saver.filename_tensor_name());
    info.save_op = graph.FindOperation(NodeNameOf(saver.save_tensor_name()));
    info.restore_op = graph.FindOperation(NodeNameOf(saver.restore_op_name()));
  }
  if (meta.has_object_graph_def()) {
    const ObjectVariables objects(meta.object_graph_def(), graph, info.restore_op);
    info.frozen = objects.frozen;
    // An export lists them in collections too, with those that were added since.
    if (!meta.collection_def().contains("variables")) {
      for (const Variable& variable : objects.all) graph.DeclareVariable(variable);
    }
  }
  for (const std::string& bytes : CollectionOf(meta, kKerasMetadataCollection).bytes_list().value()) {
    info.keras_metadata = bytes;
  }
  info.stored_signatures = info.signatures;
  meta.clear_graph_def();
  info.stored = std::make_shared<const proto::MetaGraphDef>(std::move(meta));
  return info;
}

}  // namespace sluice::internal
