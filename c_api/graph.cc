// Graphs and their operations.
#include <algorithm>

#include "c_api/handles.h"
#include "graph/graph_def.h"
#include "graph/node.h"

using sluice::internal::FromC;
using sluice::internal::Guarded;
using sluice::internal::NotNull;

TF_Graph* TF_NewGraph() { return new TF_Graph; }
void TF_DeleteGraph(TF_Graph* graph) { delete graph; }

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new TF_ImportGraphDefOptions; }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }

void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  options->options.prefix = prefix ? prefix : "";
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status) {
  Guarded(status, [&] {
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    sluice::Scope(graph->graph)
        .Import(sluice::internal::BytesOf(&NotNull(graph_def, "graph_def")),
                options ? options->options : sluice::ImportOptions());
  });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  Guarded(status, [&] {
    sluice::internal::FillBuffer(NotNull(graph_def, "graph_def"), NotNull(graph, "graph").graph->ToGraphDef());
  });
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  return graph && name ? sluice::internal::ToC(graph->graph->FindOperation(name)) : nullptr;
}

const char* TF_OperationName(TF_Operation* oper) { return oper ? FromC(oper).name().c_str() : ""; }
const char* TF_OperationOpType(TF_Operation* oper) {
  if (!oper) return "";
  const sluice::internal::Node& node = *FromC(oper).node();
  const sluice::internal::Node* written = sluice::internal::AsWritten(node);
  return (written ? *written : node).op.c_str();
}
int TF_OperationNumOutputs(TF_Operation* oper) { return oper ? FromC(oper).num_outputs() : 0; }

TF_DataType TF_OperationOutputType(TF_Output output) {
  return Guarded(nullptr, [&] { return static_cast<TF_DataType>(FromC(output).dtype()); });
}

int TF_GraphGetTensorNumDims(TF_Graph* /*graph*/, TF_Output output, TF_Status* status) {
  int rank = -1;
  Guarded(status, [&] { rank = FromC(output).shape().rank(); });
  return rank;
}

void TF_GraphGetTensorShape(TF_Graph* /*graph*/, TF_Output output, int64_t* dims, int num_dims, TF_Status* status) {
  Guarded(status, [&] {
    const sluice::PartialShape& shape = FromC(output).shape();
    if (num_dims != shape.rank()) {
      throw sluice::InvalidArgument("'", FromC(output).name(), "' has shape ", shape, ", not rank ", num_dims);
    }
    if (num_dims > 0) std::ranges::copy(shape.dims(), &NotNull(dims, "dims"));
  });
}
