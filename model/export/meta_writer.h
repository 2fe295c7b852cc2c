// Adds to a MetaGraphDef what TensorFlow needs to restore and use its graph.
#pragma once

#include "graph/algorithms/editor.h"
#include "model/model_impl.h"
#include "model/saver_layout.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {

// Whether the draft has it, and has not frozen it.
bool IsStillVariable(const GraphEditor& draft, const Variable& variable);

// Adds the nodes of a saver for the variables, tables and constants of `layout`, and describes it.
proto::SaverDef AddSaver(GraphEditor& draft, const SaverLayout& layout);

// Adds a node that sets the contents of `table`, which is the draft's own.
Operation AddTableImport(GraphEditor& draft, const std::string& name, Output table, Output keys, Output values);

// Lists the members of the graph's collections and the variables that `draft` still has, adding any node that
// TensorFlow expects a variable to come with. Other stored collections are dropped unless the graph is `whole`, since
// they name nodes in ways of their own.
void WriteCollections(const Graph& graph, const std::vector<VariableKey>& keys, bool whole, GraphEditor& draft,
                      proto::MetaGraphDef& meta);

// `name_of` gives a tensor's name in the exported graph.
proto::SignatureDef SignatureToProto(const SignatureDef& signature, const std::function<std::string(Output)>& name_of);

// Lists the assets, by the base names of their files, and the init op, where both TensorFlow 1 and 2 look for them.
void WriteInitialization(const std::vector<ModelInfo::Asset>& assets, Operation init_op, proto::MetaGraphDef& meta);

}  // namespace sluice::internal
