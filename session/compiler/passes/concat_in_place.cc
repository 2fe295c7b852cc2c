// Lets convolutions write their channels straight into the image that joins them, as in an Inception block.
#include <algorithm>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

bool CanWriteInPlace(const Fusibility& fusibility, Output piece, const Node& concat) {
  const Node& conv = NodeOf(piece);
  // Explicit padding, or a filter for no channels, could make an image of an empty one, which the kernel doesn't do.
  return conv.op == "_Conv2DWithEpilogue" && piece.dtype() == DType::kFloat &&
         conv.attrs.Get<int64_t>("addends") == 0 && conv.attrs.Get<std::string>("padding") != "EXPLICIT" &&
         conv.inputs[1].shape().size().value() > 0 && fusibility.CanAbsorb(piece, concat);
}

}  // namespace

void ConcatInPlace(PlanGraph& graph) {
  if (!graph.HasAnyOf({"ConcatV2"})) return;
  const Fusibility fusibility(graph, Fusibility::Devices::kCpus);
  graph.ForEach([&](Node& node) {
    if (node.op != "ConcatV2" || node.inputs.size() < 3) return;
    const std::optional<Dims> axis = BareInts(node.inputs.back());
    const PartialShape& shape = node.outputs[0].shape;
    if ((axis != Dims{3} && axis != Dims{-1}) || shape.rank() != 4 || !shape.dim(3).known()) return;
    struct Piece {
      Output tensor;
      int64_t first_channel;
      bool in_place;
    };
    std::vector<Piece> pieces;
    int64_t channels = 0, saved = 0;
    for (const Output tensor : std::span(node.inputs).first(node.inputs.size() - 1)) {
      const int64_t own = tensor.shape().dim(3).value();
      const bool in_place = CanWriteInPlace(fusibility, tensor, node);
      if (own <= 0 || (!in_place && fusibility.ViewsAVariable(tensor))) return;
      pieces.push_back({tensor, std::exchange(channels, channels + own), in_place});
      saved += in_place ? own : 0;
    }
    if (2 * saved < channels) return;

    // The convolutions keep their order, and the other pieces are copied afterwards.
    std::ranges::sort(pieces, {},
                      [](const Piece& piece) { return std::pair(!piece.in_place, piece.tensor.op().id()); });
    Output whole;
    for (const auto& [tensor, first_channel, in_place] : pieces) {
      Node& conv = PlanGraph::Mutable(tensor);
      std::vector<Output> inputs = in_place ? conv.inputs : std::vector{tensor};
      if (whole) inputs.push_back(whole);
      Attrs attrs = in_place ? Attrs(conv.attrs).Set("addends", whole ? 1 : 0) : Attrs();
      attrs.Set("first_channel", first_channel).Set("channels", channels);
      if (in_place) PlanGraph::Rewrite(conv, "_Conv2DIntoChannels", inputs, attrs);
      whole = in_place ? conv.output() : graph.Add(node, "_CopyIntoChannels", inputs, attrs).output();
    }
    PlanGraph::Rewrite(node, "Identity", {whole});
  });
}

}  // namespace sluice::internal
