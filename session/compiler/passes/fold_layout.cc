// Passes that leave out a copy which the next kernel can do without.
#include <algorithm>
#include <optional>
#include <utility>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// The integers in input 1 of `node`, if it is `op` and they are a bare constant.
std::optional<Dims> ConstantArgument(const Node& node, std::string_view op) {
  return node.op == op ? BareInts(node.inputs[1]) : std::nullopt;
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

// With this many channels, Winograd's method saves more on the images that SpaceToBatchND makes than the copies cost.
constexpr int64_t kWinogradChannels = 128;

bool MayUseWinograd(const Node& conv) {
  const PartialShape& filter = conv.inputs[1].shape();
  return conv.op == "Conv2D" && (filter.CouldBe({3, 3, -1, -1}) || filter.CouldBe({5, 5, -1, -1})) &&
         std::min(filter.dim(2).value(), filter.dim(3).value()) >= kWinogradChannels;
}

}  // namespace

void FoldDilation(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    const std::optional<Dims> block = ConstantArgument(node, "BatchToSpaceND");
    if (!block || block->size() != 2) return;
    const Node& conv = NodeOf(node.inputs[0]);
    if (conv.op != "Conv2D" && conv.op != "DepthwiseConv2dNative") return;
    const Node& spread = NodeOf(conv.inputs[0]);
    const Dims ones(4, 1);
    // A shape that is known shows that the nodes' own checks have passed.
    if (ConstantArgument(spread, "SpaceToBatchND") != block || conv.inputs[1].shape().rank() != 4 ||
        node.outputs[0].shape.rank() != 4 || !node.outputs[0].shape.Slice(1, 3).IsFullyKnown() ||
        MayUseWinograd(conv) || conv.attrs.Get<std::string>("padding") != "VALID" ||
        conv.attrs.Get<std::string>("data_format") != "NHWC" || conv.attrs.Get<Dims>("strides") != ones ||
        conv.attrs.Get<Dims>("dilations") != ones || !fusibility.CanAbsorb(conv.output(), node) ||
        !fusibility.CanDelay(spread, node)) {
      return;
    }
    const std::optional<Dims> pads = BareInts(spread.inputs[2]), crops = BareInts(node.inputs[2]);
    if (!pads || !crops) return;
    Dims margins(8);
    for (int i = 0; i < 4; ++i) margins[2 + i] = (*pads)[i] - (*crops)[i];
    if (std::ranges::min(margins) < 0 || std::max(std::ranges::max(margins), std::ranges::max(*block)) > INT32_MAX)
      return;
    Attrs attrs = conv.attrs;
    attrs.Set("padding", "EXPLICIT")
        .Set("explicit_paddings", margins)
        .Set("dilations", Dims{1, (*block)[0], (*block)[1], 1});
    PlanGraph::Rewrite(node, conv.op, {spread.inputs[0], conv.inputs[1]}, std::move(attrs));
    TakeOver(node, conv);
    TakeOver(node, spread);
    node.name = conv.name;
  });
}

void FoldTransposes(PlanGraph& graph) {
  const Fusibility fusibility(graph, /*on_gpus=*/true);
  graph.ForEach([&](Node& node) {
    const bool batched = node.Computes("BatchMatMulV2");
    if (node.op != "MatMul" && !batched) return;
    for (const int i : {0, 1}) {
      const Node& transpose = NodeOf(node.inputs[i]);
      // An adjoint would conjugate too.
      if (!SwapsLastTwoAxes(transpose) || IsComplex(node.inputs[i].dtype()) || !fusibility.CanDelay(transpose, node))
        continue;
      constexpr std::string_view kAdjoints[] = {"adj_x", "adj_y"}, kTransposes[] = {"transpose_a", "transpose_b"};
      const std::string_view flag = batched ? kAdjoints[i] : kTransposes[i];
      node.attrs.Set(flag, !node.attrs.Get<bool>(flag));
      node.inputs[i] = transpose.inputs[0];
      TakeOver(node, transpose);
    }
  });
}

// A projection onto heads is Reshape(x W, [..., heads, width]) + b, with a bias of shape [heads, width].
void AddBiasesBeforeReshapes(PlanGraph& graph) {
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (!node.Computes("Add") && (node.op != "BiasAdd" || node.attrs.Get<std::string>("data_format") != "NHWC")) return;
    const Node& reshape = NodeOf(node.inputs[0]);
    if (reshape.op != "Reshape" || NodeOf(reshape.inputs[0]).def->with_epilogue.empty()) return;
    const Output sums = reshape.inputs[0], bias = node.inputs[1];
    const PartialShape &reshaped = reshape.outputs[0].shape, &own = bias.shape();
    if (!own.IsFullyKnown() || own.rank() < 1 || reshaped.rank() <= own.rank() || sums.shape().rank() < 2 ||
        reshaped.Slice(-own.rank()) != own || !sums.shape().dim(-1).Is(own.size().value()) ||
        !fusibility.CanAbsorb(reshape.output(), node) || !fusibility.consumers().Only(sums)) {
      return;
    }
    const Output flat =
        graph.Add(node, "Reshape", {bias, graph.AddConstant(node, Tensor::Of({own.size().value()}))}).output();
    Node& biased = graph.Add(node, "AddV2", {sums, flat});
    TakeOver(biased, node);
    TakeOver(biased, reshape);
    PlanGraph::Rewrite(node, "Reshape", {biased.output(), reshape.inputs[1]});
  });
}

void FoldPadding(PlanGraph& graph) {
  const Fusibility fusibility(graph, /*on_gpus=*/true);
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
    TakeOver(node, pad);
  });
}

}  // namespace sluice::internal
