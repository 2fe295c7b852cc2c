// Between a MetaGraphDef's collections and signatures, and a Graph.
#pragma once

#include "model/model_impl.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {

inline constexpr const char* kInitSignature = "__saved_model_init_op";
inline constexpr const char* kInitCollections[] = {"saved_model_main_op", "legacy_init_op", "serving_init_op"};
inline constexpr const char* kAssetCollections[] = {"saved_model_assets", "serving_assets"};
inline constexpr const char* kVariableCollections[] = {"variables", "trainable_variables", "local_variables"};
// Keras 2 describes its layers in a file of the SavedModel. A .meta carries that along in a collection.
inline constexpr const char* kKerasMetadataFile = "keras_metadata.pb";
inline constexpr const char* kKerasMetadataCollection = "keras_metadata";

// Declares the variables and fills the collections of `graph`, which holds the nodes already, and returns the rest.
// Entries that name no node are passed over, and signatures that do so are noted.
ModelInfo ReadMetaGraph(proto::MetaGraphDef&& meta, const std::string& assets_folder, Graph& graph,
                        std::vector<std::string>& notes);

// Wherever each version of TensorFlow lists them. One may be listed twice.
std::vector<proto::AssetFileDef> ListedAssets(const proto::MetaGraphDef& meta);

// The node of a name such as "x", "x:1" or "^x".
std::string NodeNameOf(std::string_view name);

}  // namespace sluice::internal
