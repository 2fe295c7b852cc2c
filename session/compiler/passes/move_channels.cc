// The CPU's kernels want channels last, and cuDNN's for float32 want them first. Given the other order, each would
// transpose its images on the way in and out. This makes those transposes nodes, and moves them down the graph until
// they meet and cancel.
#include <algorithm>

#include "ops/math/reduce.h"
#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"
#include "session/compiler/placement/devices.h"

namespace sluice::internal {
namespace {

using Order = std::array<int64_t, 4>;

struct Direction {
  std::string_view from, to;  // Formats.
  Order forth, back;
  int channels;  // Their axis before the move, counted from the end.
};
constexpr Direction kLast = {"NCHW", "NHWC", {0, 2, 3, 1}, {0, 3, 1, 2}, -3};
constexpr Direction kFirst = {"NHWC", "NCHW", kLast.back, kLast.forth, -1};

bool Lists(const std::vector<std::string>& arguments, const ArgDef& argument) {
  return std::ranges::count(arguments, argument.name) > 0;
}

class Mover {
 public:
  Mover(PlanGraph& graph, const Direction& direction) : graph_(graph), way_(direction), fusibility_(graph) {}

  void Visit(Node& node) {
    // Anything else doesn't fit, and should fail in the terms in which it was written.
    if (node.inputs.empty() || node.outputs.empty() || !node.outputs[0].shape.has_rank()) return;
    if (node.def->stateful) return;
    if (!node.def->images.empty()) return MoveImageOp(node);
    if (node.def->shape == ReductionShape) return MoveReduction(node);
    if (node.op == "Shape" || node.op == "ShapeN") return MoveShapes(node);
    if (node.outputs[0].shape.rank() != 4) return;
    if ((node.Is(Trait::kElementwise) || node.Is(Trait::kSum)) && node.outputs.size() == 1)
      return MoveElementwise(node);
    if (node.op == "ConcatV2") return MoveConcat(node);
    if (node.op == "Pad") MovePad(node);
  }

 private:
  // `list` has `each` numbers for every axis.
  Dims Moved(const Dims& list, int each = 1) const {
    Dims moved;
    for (const int64_t axis : way_.forth) moved.append(std::span(list).subspan(axis * each, each));
    return moved;
  }

  // Whether `tensor` is an image that has been transposed back, and `reader` may as well look at the original.
  bool HasOriginal(Output tensor, const Node& reader) const {
    const Node& source = NodeOf(tensor);
    return IsPermutation(source) && BareInts(source.inputs[1]) == Dims(way_.back) &&
           fusibility_.CanDelay(source, reader);
  }

  Output Ints(const Node& node, const Dims& ints) {
    return graph_.AddConstant(node, Tensor::OfInts(DType::kInt32, ints));
  }

  Output MovedImage(Output image, Node& reader) {
    if (HasOriginal(image, reader)) {
      TakeOver(reader, NodeOf(image));
      return NodeOf(image).inputs[0];
    }
    Node& moved = graph_.Add(reader, "Transpose", {image, Ints(reader, Dims(way_.forth))});
    moved.control_inputs = reader.control_inputs;  // They may order the read of a variable.
    return moved.output();
  }

  // A vector of four sizes in another order. It stays on the host.
  Output Reordered(Output sizes, const Order& order, const Node& like) {
    Node& picked = graph_.Add(like, "Gather", {sizes, Ints(like, Dims(order))});
    if (!IsOnCpu(like)) picked.device = Devices::CpuName(0);
    return picked.output();
  }

  // Gives the work of `node` to a new one, whose first output, if it is an image, it then only transposes.
  void Hand(Node& node, std::vector<Output> inputs, Attrs attrs, bool gives_image = true) {
    if (!gives_image) return PlanGraph::Rewrite(node, node.op, std::move(inputs), std::move(attrs));
    Node& moved = graph_.Add(node, node.op, std::move(inputs), std::move(attrs));
    moved.control_inputs = std::exchange(node.control_inputs, {});
    moved.parts = std::exchange(node.parts, {});
    for (int i = 1; i < std::ssize(node.outputs); ++i) graph_.Replace(node.output(i), moved.output(i));
    PlanGraph::Rewrite(node, "Transpose", {moved.output(), Ints(node, Dims(way_.back))});
  }

  // Whether the node is worth transposes of its own. The others are as quick in either order, and follow their inputs.
  bool Leads(const Node& node) const {
    if (&way_ == &kLast) return node.op != "BiasAdd" && node.op != "BiasAddGrad";
    return node.def->multiply_adds && node.outputs[0].dtype == DType::kFloat;
  }

  void MoveImageOp(Node& node) {
    if (node.attrs.GetOr<std::string>("data_format", "") != way_.from) return;
    const auto is_image = [&](int i) { return Lists(node.def->images, node.input_arg(i)); };
    const auto is_sizes = [&](int i) { return Lists(node.def->image_sizes, node.input_arg(i)); };
    bool moves = Leads(node);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (is_image(i) && node.inputs[i].shape().rank() != 4) return;
      if (is_sizes(i) && node.inputs[i].shape() != PartialShape{4}) return;
      moves |= is_image(i) && HasOriginal(node.inputs[i], node);
    }
    if (!moves) return;
    std::vector<Output> inputs = node.inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (is_image(i)) inputs[i] = MovedImage(inputs[i], node);
      if (!is_sizes(i)) continue;
      const std::optional<Dims> sizes = BareInts(inputs[i]);
      inputs[i] = sizes ? Ints(node, Moved(*sizes)) : Reordered(inputs[i], way_.forth, node);
    }
    Attrs attrs = node.attrs;
    for (const std::string_view name : {"strides", "dilations", "ksize", "explicit_paddings"}) {
      const Dims list = attrs.GetOr(name, Dims());
      if (list.size() == 4 || list.size() == 8) attrs.Set(name, Moved(list, list.size() / 4));
    }
    attrs.Set("data_format", std::string(way_.to));
    Hand(node, std::move(inputs), std::move(attrs), Lists(node.def->images, OutputArgument(node, 0)));
  }

  // An operand with one value for each channel needs only another shape.
  bool IsPerChannel(const PartialShape& shape) const {
    return shape.IsFullyKnown() && shape.rank() >= -way_.channels && shape.size().Is(shape.dim(way_.channels).value());
  }

  void MoveElementwise(Node& node) {
    const auto has_original = [&](Output input) { return HasOriginal(input, node); };
    const auto is_scalar = [](Output input) { return input.shape().rank() < 3 && input.shape().size().Is(1); };
    const auto can_follow = [&](Output x) { return x.shape().rank() == 4 || is_scalar(x) || IsPerChannel(x.shape()); };
    if (std::ranges::none_of(node.inputs, has_original) || !std::ranges::all_of(node.inputs, can_follow)) return;
    // The first Select lines a vector up with the batch.
    if (node.op == "Select" && node.inputs[0].shape().rank() == 1) return;
    std::vector<Output> inputs = node.inputs;
    for (Output& input : inputs) {
      if (is_scalar(input)) continue;
      if (!IsPerChannel(input.shape()) || has_original(input)) {
        input = MovedImage(input, node);
        continue;
      }
      Dims sizes(4, 1);
      sizes[4 + way_.channels] = input.shape().dim(way_.channels).value();
      Node& reshaped = graph_.Add(node, "Reshape", {input, Ints(node, Moved(sizes))});
      reshaped.control_inputs = node.control_inputs;
      input = reshaped.output();
    }
    Attrs attrs = node.attrs;
    if (const PartialShape shape = attrs.GetOr("shape", PartialShape::Unknown()); shape.rank() == 4)
      attrs.Set("shape", PartialShape(Moved(shape.dims())));
    Hand(node, std::move(inputs), std::move(attrs));
  }

  void MoveConcat(Node& node) {
    std::vector<Output> inputs(node.inputs.begin(), node.inputs.end() - 1);
    const std::optional<Dims> axis = BareInts(node.inputs.back());
    if (!axis || !std::ranges::all_of(inputs, [&](Output input) { return HasOriginal(input, node); })) return;
    for (Output& input : inputs) input = MovedImage(input, node);
    inputs.push_back(graph_.AddConstant(node, Tensor::Scalar(way_.back[((*axis)[0] + 4) % 4])));
    Hand(node, std::move(inputs), {});
  }

  void MovePad(Node& node) {
    const std::optional<Dims> amounts = BareInts(node.inputs[1]);
    if (!amounts || amounts->size() != 8 || !HasOriginal(node.inputs[0], node)) return;
    const Tensor moved = Tensor::OfInts(DType::kInt64, Moved(*amounts, 2)).Reshaped({4, 2});
    Hand(node, {MovedImage(node.inputs[0], node), graph_.AddConstant(node, moved)}, {});
  }

  void MoveReduction(Node& node) {
    const std::optional<Dims> given = BareInts(node.inputs[1]);
    const auto is_an_axis = [](int64_t axis) { return axis >= -4 && axis < 4; };
    if (!given || !std::ranges::all_of(*given, is_an_axis) || !HasOriginal(node.inputs[0], node)) return;
    const Dims reduced = Moved(ReducedAxes(*given, 4));
    Dims axes, kept;
    for (int axis = 0; axis < 4; ++axis) {
      if (reduced[axis]) axes.push_back(axis);
      if (!reduced[axis]) kept.push_back(way_.forth[axis]);
    }
    const bool keeps_dims = node.attrs.Get<bool>("keep_dims");
    if (!keeps_dims && !std::ranges::is_sorted(kept)) return;
    Hand(node, {MovedImage(node.inputs[0], node), Ints(node, axes)}, Without(node.attrs, {"Tidx"}), keeps_dims);
  }

  // Or a transpose would run only to be measured.
  void MoveShapes(Node& node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!HasOriginal(node.inputs[i], node)) continue;
      const Node& transpose = NodeOf(node.inputs[i]);
      Node& shape = graph_.Add(node, "Shape", {transpose.inputs[0]}, {{"out_type", node.outputs[i].dtype}});
      TakeOver(shape, node);
      TakeOver(shape, transpose);
      graph_.Replace(node.output(i), Reordered(shape.output(), way_.back, node));
    }
  }

  PlanGraph& graph_;
  const Direction& way_;
  const Fusibility fusibility_;
};

}  // namespace

void MoveChannelsLast(PlanGraph& graph) {
  if (!graph.Has([](const OpDef& op) { return !op.images.empty() || op.name == "Transpose"; })) return;
  Mover mover(graph, kLast);
  graph.ForEach([&](Node& node) { mover.Visit(node); });
}

void MoveChannelsFirst(PlanGraph& graph) {
  Mover mover(graph, kFirst);
  graph.ForEach([&](Node& node) {
    if (!IsOnCpu(node)) mover.Visit(node);
  });
}

}  // namespace sluice::internal
