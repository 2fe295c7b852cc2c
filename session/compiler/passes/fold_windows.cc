// Passes that leave to a convolution's window what the graph does by copying its images.
#include <algorithm>

#include "session/compiler/analysis/effect_order.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/analysis/traced_int.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// With this many channels, Winograd's method saves more on the images that SpaceToBatchND makes than the copies cost.
constexpr int64_t kWinogradChannels = 128;

bool IsConvolution(const Node& node) { return node.op == "Conv2D" || node.op == "DepthwiseConv2dNative"; }

bool MayUseWinograd(const Node& conv) {
  const PartialShape& filter = conv.inputs[1].shape();
  return conv.op == "Conv2D" && (filter.CouldBe({3, 3, -1, -1}) || filter.CouldBe({5, 5, -1, -1})) &&
         std::min(filter.dim(2).value(), filter.dim(3).value()) >= kWinogradChannels;
}

// What a convolution's images are made from. A 1-D convolution makes them from sequences, by giving those one row.
struct ImageSource {
  explicit ImageSource(const Node& conv) : node(&NodeOf(conv.inputs[0])) {
    if (node->op != "ExpandDims" || node->outputs[0].shape.rank() != 4 || !node->control_inputs.empty()) return;
    const std::optional<Dims> axis = BareInts(node->inputs[1]);
    if (axis != Dims{1} && axis != Dims{-3}) return;
    expansion = node;
    node = &NodeOf(expansion->inputs[0]);
  }

  // Images of what goes into `node`.
  Output Skipping(PlanGraph& graph) const {
    return expansion ? graph.Add(*expansion, "ExpandDims", {node->inputs[0], expansion->inputs[1]}).output()
                     : node->inputs[0];
  }

  const Node* node;
  const Node* expansion = nullptr;
};

// In NHWC, what `spread` pads less what `gather` crops. Libraries compute both from an open size, with a margin
// between.
std::optional<Dims> Margins(const Node& spread, const Node& gather, int axes) {
  const PartialShape pairs = {axes, 2};
  if (spread.inputs[2].shape() != pairs || gather.inputs[2].shape() != pairs) return std::nullopt;
  const std::optional<Dims> pads = BareInts(spread.inputs[2]), crops = BareInts(gather.inputs[2]);
  if (pads && crops && !gather.outputs[0].shape.Slice(1, 1 + axes).IsFullyKnown())
    return std::nullopt;  // They may not fit.
  Dims margins(8);
  for (int i = 0; i < 2 * axes; ++i) {
    const std::optional<int64_t> margin =
        pads && crops ? (*pads)[i] - (*crops)[i] : Difference(Trace(spread.inputs[2], i), Trace(gather.inputs[2], i));
    if (!margin || *margin < 0 || *margin > INT32_MAX) return std::nullopt;
    margins[6 - 2 * axes + i] = *margin;
  }
  return margins;
}

bool HasPlainWindow(const Node& conv) {
  const Dims ones(4, 1);
  return IsConvolution(conv) && conv.inputs[1].shape().rank() == 4 &&
         conv.attrs.Get<std::string>("padding") == "VALID" && conv.attrs.Get<std::string>("data_format") == "NHWC" &&
         conv.attrs.Get<Dims>("strides") == ones && conv.attrs.Get<Dims>("dilations") == ones;
}

}  // namespace

void FoldDilation(PlanGraph& graph) {
  if (!graph.HasAnyOf({"BatchToSpaceND"})) return;
  const Fusibility fusibility(graph);
  const Liveness liveness(graph);
  const EffectOrder effects(graph);
  graph.ForEach([&](Node& node) {
    const std::optional<Dims> block = node.op == "BatchToSpaceND" ? BareInts(node.inputs[1]) : std::nullopt;
    if (!block || block->empty() || node.outputs[0].shape.rank() != block->size() + 2 ||
        !fusibility.CanAbsorb(node.inputs[0], node))
      return;
    const Node& last = NodeOf(node.inputs[0]);
    const Dims squeezed = last.attrs.GetOr("squeeze_dims", Dims());
    const bool is_sequence = last.op == "Squeeze" && (squeezed == Dims{1} || squeezed == Dims{-3});
    const Node& conv = is_sequence ? NodeOf(last.inputs[0]) : last;
    if (!HasPlainWindow(conv) || MayUseWinograd(conv) || !fusibility.CanAbsorb(conv.output(), node)) return;
    const ImageSource source(conv);
    const Node& spread = *source.node;
    if (spread.op != "SpaceToBatchND" || BareInts(spread.inputs[1]) != block ||
        block->size() != (is_sequence ? 1 : 2) || is_sequence != (source.expansion != nullptr) ||
        std::ranges::max(*block) > INT32_MAX || !fusibility.CanDelay(spread, node)) {
      return;
    }
    const auto adds_nothing = [&](Output amounts) {
      return Liveness::Implies(liveness.Of(spread.inputs[0]), liveness.Of(amounts)) &&
             effects.IsImplied(NodeOf(amounts), {spread.inputs.data(), 1});
    };
    const std::optional<Dims> margins = Margins(spread, node, block->size());
    if (!margins || !adds_nothing(spread.inputs[2]) || !adds_nothing(node.inputs[2])) return;
    Attrs attrs = conv.attrs;
    attrs.Set("padding", "EXPLICIT")
        .Set("explicit_paddings", *margins)
        .Set("dilations", Dims{1, is_sequence ? 1 : (*block)[0], block->back(), 1});
    Node& dilated = graph.Add(conv, conv.op, {source.Skipping(graph), conv.inputs[1]}, std::move(attrs));
    for (const Node* part : {&spread, &conv, &last, &std::as_const(node)}) TakeOver(dilated, *part);
    PlanGraph::Rewrite(node, is_sequence ? "Squeeze" : "Identity", {dilated.output()},
                       is_sequence ? last.attrs : Attrs());
  });
  ForwardIdentities(graph);
}

void FoldPadding(PlanGraph& graph) {
  if (!graph.HasAnyOf({"Pad"})) return;
  const Fusibility fusibility(graph);
  graph.ForEach([&](Node& node) {
    if (!IsConvolution(node) || node.attrs.Get<std::string>("padding") == "SAME") return;
    const ImageSource source(node);
    const Node& pad = *source.node;
    std::optional<Dims> amounts = pad.op == "Pad" ? BareInts(pad.inputs[1]) : std::nullopt;
    if (!amounts || ConstantValue(pad.inputs[1])->shape() != Shape{source.expansion ? 3 : 4, 2} ||
        !fusibility.CanDelay(pad, node))
      return;
    while (amounts->size() < 8) amounts->insert(2, 0);
    const std::string& format = node.attrs.Get<std::string>("data_format");
    const Dims own =
        node.attrs.Get<std::string>("padding") == "VALID" ? Dims(8) : node.attrs.Get<Dims>("explicit_paddings");
    for (int i = 0; i < 8; ++i) {
      const bool spatial = format[i / 2] == 'H' || format[i / 2] == 'W';
      if (own.size() != 8 || own[i] < 0 || (*amounts)[i] < 0 || (*amounts)[i] > (spatial ? INT32_MAX - own[i] : 0))
        return;
      (*amounts)[i] += own[i];
    }
    node.attrs.Set("padding", "EXPLICIT").Set("explicit_paddings", *amounts);
    node.inputs[0] = source.Skipping(graph);
    TakeOver(node, pad);
  });
}

}  // namespace sluice::internal
