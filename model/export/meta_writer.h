// Adds to a MetaGraphDef what TensorFlow needs to restore and use its graph.
#pragma once

#include "model/export/graph_editor.h"
#include "model/model_impl.h"
#include "model/weights.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {

// Adds the nodes of a saver for `keys`, and describes it.
proto::SaverDef AddSaver(GraphEditor& editor, const std::vector<VariableKey>& keys);

// Lists the members of the graph's collections and the variables that `editor` still has, adding any node that
// TensorFlow expects a variable to come with. Other stored collections are dropped unless the graph is `whole`, since
// they name nodes in ways of their own.
void WriteCollections(const Graph& graph, const std::vector<VariableKey>& keys, bool whole, GraphEditor& editor,
                      proto::MetaGraphDef& meta);

// `name_of` gives a tensor's name in the exported graph.
proto::SignatureDef SignatureToProto(const SignatureDef& signature, const std::function<std::string(Output)>& name_of);

// Lists the assets, by the base names of their files, and the init op, where both TensorFlow 1 and 2 look for them.
void WriteInitialization(const std::vector<ModelInfo::Asset>& assets, const std::string& init_op,
                         proto::MetaGraphDef& meta);

}  // namespace sluice::internal
