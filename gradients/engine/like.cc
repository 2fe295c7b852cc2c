#include "gradients/engine/like.h"

#include "graph/ir/build_in.h"
#include "sluice/ops/array.h"
#include "sluice/ops/state.h"

namespace sluice::internal {
namespace {

const TensorInfo& ValueInfo(Output tensor) {
  const TensorInfo& info = InfoOf(tensor);
  if (info.dtype != DType::kResource) return info;
  if (!info.held)
    throw InvalidArgument("what the handle '", tensor.name(), "' holds is unknown, so it has no gradient");
  return *info.held;
}

}  // namespace

DType GradientType(Output tensor) { return ValueInfo(tensor).dtype; }
PartialShape GradientShape(Output tensor) { return ValueInfo(tensor).shape; }

Output Measure(const Scope& s, const std::string& op, Output tensor, Attrs attrs) {
  while (NodeOf(tensor).flow == Flow::kEnter && tensor.op().attrs().Get<bool>("is_constant"))
    tensor = tensor.op().input(0);
  GraphImpl& graph = s.graph()->impl();
  Node node{.name = graph.node_names.Unique(s.prefix() + op), .op = op, .attrs = std::move(attrs), .inputs = {tensor}};
  return graph.Add(std::move(node)).output();
}

Output ShapeOf(const Scope& s, Output tensor) {
  if (const PartialShape shape = GradientShape(tensor); shape.IsFullyKnown()) return ops::Const(s, shape.dims());
  return Measure(s, tensor.dtype() == DType::kResource ? "VariableShape" : "Shape", tensor);
}

Output ZerosLike(const Scope& s, Output tensor) {
  if (tensor.dtype() == DType::kVariant) return ops::ZerosLike(s, tensor);
  const Output zeros = ops::Zeros(s, ShapeOf(s, tensor), GradientType(tensor));
  s.graph()->impl().SetShape(zeros, GradientShape(tensor));
  return zeros;
}

Gradient NoRowsLike(const Scope& s, const Gradient& sparse, Output tensor) {
  const Output shape = ShapeOf(s, tensor);
  const Output no_rows = ops::Concat(s, {Dims{0}, ops::Slice(s, shape, Dims{1}, Dims{-1})}, 0);
  return {ops::Zeros(s, no_rows, sparse.values.dtype()), ops::Zeros(s, Dims{0}, sparse.indices.dtype()), shape};
}

}  // namespace sluice::internal
