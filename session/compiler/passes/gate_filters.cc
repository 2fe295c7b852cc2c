// Squeeze-and-excite multiplies each channel of an image by a gate, and then projects the image. Multiplying the filter
// instead spares a pass over the image. See ops/fused/project_each_image.cc.
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

// For each output channel. With fewer, gating and packing the filter would cost as much as the pass.
constexpr int64_t kLeastPixels = 4;

bool ProjectsLargeImages(const Node& conv) {
  if (conv.op != "_Conv2DWithEpilogue" || conv.outputs[0].dtype != DType::kFloat ||
      conv.attrs.Get<Dims>("strides") != Dims{1, 1, 1, 1} || conv.attrs.Get<std::string>("padding") == "EXPLICIT" ||
      conv.outputs[0].shape.rank() != 4) {
    return false;
  }
  const PartialShape &images = conv.inputs[0].shape(), &filter = conv.inputs[1].shape();
  return images.rank() == 4 && filter.size().value() > 0 &&
         filter == PartialShape{1, 1, images.dim(3), filter.dim(3)} &&
         images.Slice(1, 3).size().value() >= kLeastPixels * filter.dim(3).value();
}

}  // namespace

void GateFilters(PlanGraph& graph) {
  if (!graph.HasProducts()) return;
  const Fusibility fusibility(graph, Fusibility::Devices::kCpus);
  graph.ForEach([&](Node& conv) {
    if (!ProjectsLargeImages(conv) || !fusibility.CanReadEarly(conv)) return;
    const Node& gating = NodeOf(conv.inputs[0]);
    const PartialShape& shape = conv.inputs[0].shape();
    for (int i = 0; i < 2 && gating.op == "Mul" && fusibility.CanAbsorb(gating.output(), conv); ++i) {
      const Output images = gating.inputs[i], gate = gating.inputs[1 - i];
      if (gate.shape().rank() != 4 || images.shape().rank() != 4 || images.shape().Slice(1) != shape.Slice(1) ||
          gate.shape().Slice(1) != PartialShape{1, 1, shape.dim(3)} || ConstantValue(gate)) {
        continue;
      }
      const Output sizes = graph.AddConstant(conv, Tensor::Of<int64_t>({-1, 1, shape.dim(3).value(), 1}));
      std::vector<Output> inputs = conv.inputs;
      inputs[0] = images;
      TakeOver(conv, gating);
      Node& filters = graph.Add(conv, "Mul", {graph.Add(conv, "Reshape", {gate, sizes}).output(), conv.inputs[1]});
      inputs[1] = filters.output();
      Attrs attrs;
      for (const std::string_view name : {"scales", "biases", "addends", "broadcasts", "activation"})
        attrs.Set(name, *conv.attrs.Find(name));
      return PlanGraph::Rewrite(conv, "_ProjectEachImage", std::move(inputs), std::move(attrs));
    }
  });
}

}  // namespace sluice::internal
