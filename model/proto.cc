#include "sluice/proto.h"

#include "graph/ir/graph_def.h"
#include "io/tensor_proto.h"

namespace sluice {

proto::TensorProto ToProto(const Tensor& tensor) {
  proto::TensorProto message;
  internal::TensorToProto(tensor, &message);
  return message;
}

proto::GraphDef ToProto(const Graph& graph) {
  proto::GraphDef message;
  internal::ExportGraphDef(graph, &message);
  return message;
}

Tensor FromProto(proto::TensorProto message) { return internal::TensorFromProto(std::move(message)); }

std::shared_ptr<Graph> FromProto(proto::GraphDef message) {
  const Scope scope;
  internal::ImportGraphDef(std::move(message), scope);
  return scope.graph();
}

}  // namespace sluice
