// Passes that leave out a copy which the next kernel can do without.
#include <optional>
#include <utility>

#include "session/passes/fusion.h"
#include "session/passes/passes.h"

namespace sluice::internal {
namespace {

// The integers in input 1 of `node`, if it is `op` and they are a bare constant.
std::optional<Dims> ConstantArgument(const Node& node, std::string_view op) {
  if (node.op != op || !ConstantValue(node.inputs[1]) || !NodeOf(node.inputs[1]).control_inputs.empty()) return {};
  return ConstantValue(node.inputs[1])->ToInts();
}

bool SwapsLastTwoAxes(const Node& node) {
  std::optional<Dims> order = ConstantArgument(node, "Transpose");
  if (!order || order->size() < 2 || node.inputs[0].shape().rank() != order->size()) return false;
  std::swap(order->back(), (*order)[order->size() - 2]);
  for (int i = 0; i < order->size(); ++i) {
    if ((*order)[i] != i) return false;
  }
  return true;
}

}  // namespace

void FoldTransposes(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    const bool batched = node.op.starts_with("BatchMatMul");
    if (node.op != "MatMul" && !batched) return;
    for (const int i : {0, 1}) {
      const Node& transpose = NodeOf(node.inputs[i]);
      // An adjoint would conjugate too.
      if (!SwapsLastTwoAxes(transpose) || IsComplex(node.inputs[i].dtype()) || !fusibility.CanDelay(transpose, node))
        continue;
      const std::string_view flag = batched ? (i == 0 ? "adj_x" : "adj_y") : (i == 0 ? "transpose_a" : "transpose_b");
      node.attrs.Set(flag, !node.attrs.Get<bool>(flag));
      node.inputs[i] = transpose.inputs[0];
      InheritControlInputs(node, transpose);
    }
  });
}

void FoldPadding(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if ((node.op != "Conv2D" && node.op != "DepthwiseConv2dNative") ||
        node.attrs.Get<std::string>("padding") != "VALID")
      return;
    const Node& pad = NodeOf(node.inputs[0]);
    const std::optional<Dims> amounts = ConstantArgument(pad, "Pad");
    if (!amounts || ConstantValue(pad.inputs[1])->shape() != Shape{4, 2} || !fusibility.CanDelay(pad, node)) return;
    const std::string& format = node.attrs.Get<std::string>("data_format");
    for (int i = 0; i < 8; ++i) {
      const bool spatial = format[i / 2] == 'H' || format[i / 2] == 'W';
      if ((*amounts)[i] < 0 || (*amounts)[i] > (spatial ? INT32_MAX : 0)) return;
    }
    node.attrs.Set("padding", "EXPLICIT").Set("explicit_paddings", *amounts);
    node.inputs[0] = pad.inputs[0];
    InheritControlInputs(node, pad);
  });
}

}  // namespace sluice::internal
