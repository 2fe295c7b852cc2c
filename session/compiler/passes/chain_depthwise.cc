// Joins a depthwise convolution of large images with the 1x1 convolutions around it. See ops/fused/depthwise_chain.cc.
#include <algorithm>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// In floats: an image that crowds a core's cache, and weights that are cheap to read again for each band.
constexpr int64_t kLargeImage = 1 << 17, kSmallFilter = 1 << 15;

bool Has(const Node& node, AttrName part) { return node.attrs.Get<int64_t>(part) > 0; }
bool IsLarge(Output images) { return images.shape().Slice(1).size().value() >= kLargeImage; }
Output AddendOf(const Node& node) { return Has(node, "addends") ? node.inputs.back() : Output(); }

// A shape that is known shows that the node's own checks have passed.
bool IsStage(const Node& node, std::string_view op) {
  return node.op == op && node.outputs[0].dtype == DType::kFloat && node.inputs[1].shape().size().value() > 0 &&
         node.inputs[0].shape().Slice(1).IsFullyKnown() && node.outputs[0].shape.Slice(1).IsFullyKnown();
}

bool IsPointwise(const Node& node) {
  return IsStage(node, "_Conv2DWithEpilogue") && node.attrs.Get<Dims>("strides") == Dims{1, 1, 1, 1} &&
         node.attrs.Get<std::string>("padding") != "EXPLICIT" &&
         node.inputs[1].shape().size().value() <= kSmallFilter &&
         node.inputs[1].shape().CouldBe({1, 1, node.inputs[0].shape().dim(3), -1});
}

// Whether the addend of `last`, if it has one, is sure not to broadcast.
bool AddendFits(const Node& last, Output images) {
  const Output addend = AddendOf(last);
  if (!addend) return true;
  const PartialShape sums = last.inputs[0].shape().WithDim(3, last.inputs[1].shape().dim(3));
  return addend.shape() == sums && (sums.IsFullyKnown() || addend == images);
}

void Join(PlanGraph& graph, const std::vector<const Node*>& stages, const Node& depthwise) {
  Node& last = PlanGraph::Mutable(stages.back()->output());
  std::vector<Output> inputs = {stages.front()->inputs[0]};
  std::vector<float> activations;
  for (const Node* stage : stages) {
    const int64_t channels = stage->inputs[1].shape().dim(stage == &depthwise ? 2 : 3).value();
    int next = 1;
    const auto part = [&](AttrName name, float otherwise) {
      if (Has(*stage, name)) return stage->inputs[++next];
      return graph.AddConstant(last, Tensor::Adopt(std::vector<float>(channels, otherwise), {channels}));
    };
    inputs.insert(inputs.end(), {stage->inputs[1], part("scales", 1), part("biases", 0)});
    std::ranges::copy(NumbersOf(ActivationOf(*stage)), std::back_inserter(activations));
    if (stage != &last) TakeOver(last, *stage);
  }
  if (AddendOf(last)) inputs.push_back(AddendOf(last));
  Attrs attrs = {
      {"expands", stages.front() != &depthwise}, {"projects", &last != &depthwise}, {"activations", activations}};
  for (const std::string_view name : {"strides", "dilations", "padding", "explicit_paddings"})
    attrs.Set(name, *depthwise.attrs.Find(name));
  last.name = depthwise.name;
  PlanGraph::Rewrite(last, "_DepthwiseChain", std::move(inputs), std::move(attrs));
}

}  // namespace

void ChainDepthwise(PlanGraph& graph) {
  if (!graph.HasAnyOf({"_DepthwiseConv2dNativeWithEpilogue"})) return;
  const Fusibility fusibility(graph, Fusibility::Devices::kCpus);
  graph.ForEach([&](Node& node) {
    if (!IsStage(node, "_DepthwiseConv2dNativeWithEpilogue") || !node.inputs[1].shape().dim(3).Is(1) ||
        AddendOf(node) || !(IsLarge(node.inputs[0]) || IsLarge(node.output()))) {
      return;
    }
    const Node &before = NodeOf(node.inputs[0]), *after = fusibility.consumers().Only(node.output());
    std::vector<const Node*> stages = {&node};
    if (IsPointwise(before) && !AddendOf(before) && fusibility.CanAbsorb(node.inputs[0], node))
      stages.insert(stages.begin(), &before);
    const auto can_wait = [&](const Node* stage) { return fusibility.CanDelay(*stage, *after); };
    if (after && IsPointwise(*after) && after->inputs[0] == node.output() && AddendFits(*after, stages[0]->inputs[0]) &&
        std::ranges::all_of(stages, can_wait)) {
      stages.push_back(after);
    }
    if (stages.size() > 1) Join(graph, stages, node);
  });
}

}  // namespace sluice::internal
