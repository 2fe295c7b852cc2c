// The CPU's kernels want channels last, and each would transpose an NCHW image on the way in and out. This makes those
// transposes nodes, and moves them down the graph until they meet and cancel.
#include <algorithm>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

using Order = std::array<int64_t, 4>;
constexpr Order kToLast = {0, 2, 3, 1}, kToFirst = {0, 3, 1, 2};

bool Lists(const std::vector<std::string>& arguments, const ArgDef& argument) {
  return std::ranges::count(arguments, argument.name) > 0;
}

// `list` has `each` numbers for every axis.
Dims MovedLast(const Dims& list, int each = 1) {
  Dims moved;
  for (const int64_t axis : kToLast) moved.append(std::span(list).subspan(axis * each, each));
  return moved;
}

class Mover {
 public:
  explicit Mover(PlanGraph& graph) : graph_(graph), fusibility_(graph) {}

  void Visit(Node& node) {
    // Anything else doesn't fit, and should fail in the terms in which it was written.
    if (!IsOnCpu(node) || node.inputs.empty() || node.outputs.empty() || !node.outputs[0].shape.has_rank()) return;
    if (node.def->stateful) return;
    if (!node.def->images.empty()) return MoveImageOp(node);
    if (node.op == "Mean") return MoveMean(node);
    if (node.outputs[0].shape.rank() != 4) return;
    if (node.Is(Trait::kElementwise) && node.outputs.size() == 1) return MoveElementwise(node);
    if (node.op == "ConcatV2") return MoveConcat(node);
    if (node.op == "Pad") MovePad(node);
  }

 private:
  // Whether `tensor` is an NHWC image that has been transposed, and `reader` may as well look at the original.
  bool HasOriginal(Output tensor, const Node& reader) const {
    const Node& source = NodeOf(tensor);
    return IsPermutation(source) && BareInts(source.inputs[1]) == Dims(kToFirst) &&
           fusibility_.CanDelay(source, reader);
  }

  Output Ints(const Node& node, const Dims& ints) {
    return graph_.AddConstant(node, Tensor::OfInts(DType::kInt32, ints));
  }

  Output Last(Output image, Node& reader) {
    if (!HasOriginal(image, reader))
      return graph_.Add(reader, "Transpose", {image, Ints(reader, Dims(kToLast))}).output();
    TakeOver(reader, NodeOf(image));
    return NodeOf(image).inputs[0];
  }

  // Gives the work of `node` to a new one, whose first output, if it is an image, it then only transposes.
  void Hand(Node& node, std::vector<Output> inputs, Attrs attrs, bool gives_image = true) {
    if (!gives_image) return PlanGraph::Rewrite(node, node.op, std::move(inputs), std::move(attrs));
    Node& moved = graph_.Add(node, node.op, std::move(inputs), std::move(attrs));
    moved.control_inputs = std::exchange(node.control_inputs, {});
    for (int i = 1; i < std::ssize(node.outputs); ++i) graph_.Replace(node.output(i), moved.output(i));
    PlanGraph::Rewrite(node, "Transpose", {moved.output(), Ints(node, Dims(kToFirst))});
  }

  void MoveImageOp(Node& node) {
    if (node.attrs.GetOr<std::string>("data_format", "") != "NCHW") return;
    const auto is_image = [&](int i) { return Lists(node.def->images, node.input_arg(i)); };
    const auto is_sizes = [&](int i) { return Lists(node.def->image_sizes, node.input_arg(i)); };
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (is_image(i) && node.inputs[i].shape().rank() != 4) return;
      if (is_sizes(i) && BareInts(node.inputs[i]).value_or(Dims()).size() != 4) return;
    }
    // A bias is as quick to add in either order, and so is its gradient to sum.
    if ((node.op == "BiasAdd" || node.op == "BiasAddGrad") && !HasOriginal(node.inputs[0], node)) return;
    std::vector<Output> inputs = node.inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (is_image(i)) inputs[i] = Last(inputs[i], node);
      if (is_sizes(i)) inputs[i] = Ints(node, MovedLast(*BareInts(inputs[i])));
    }
    Attrs attrs = node.attrs;
    for (const std::string_view name : {"strides", "dilations", "ksize", "explicit_paddings"}) {
      const Dims list = attrs.GetOr(name, Dims());
      if (list.size() == 4 || list.size() == 8) attrs.Set(name, MovedLast(list, list.size() / 4));
    }
    Hand(node, std::move(inputs), attrs.Set("data_format", "NHWC"), Lists(node.def->images, OutputArgument(node, 0)));
  }

  // An operand with one value for each channel needs only another shape.
  static bool IsPerChannel(const PartialShape& shape) {
    return shape.IsFullyKnown() && shape.rank() >= 3 && shape.size().Is(shape.dim(-3).value());
  }

  void MoveElementwise(Node& node) {
    const auto has_original = [&](Output input) { return HasOriginal(input, node); };
    const auto is_scalar = [](Output input) { return input.shape().rank() < 3 && input.shape().size().Is(1); };
    const auto can_follow = [&](Output x) { return x.shape().rank() == 4 || is_scalar(x) || IsPerChannel(x.shape()); };
    if (std::ranges::none_of(node.inputs, has_original) || !std::ranges::all_of(node.inputs, can_follow)) return;
    std::vector<Output> inputs = node.inputs;
    for (Output& input : inputs) {
      if (IsPerChannel(input.shape()) && !has_original(input)) {
        input = graph_.Add(node, "Reshape", {input, Ints(node, {1, 1, 1, input.shape().dim(-3).value()})}).output();
      } else if (!is_scalar(input)) {
        input = Last(input, node);
      }
    }
    Hand(node, std::move(inputs), node.attrs);
  }

  void MoveConcat(Node& node) {
    std::vector<Output> inputs(node.inputs.begin(), node.inputs.end() - 1);
    const std::optional<Dims> axis = BareInts(node.inputs.back());
    if (!axis || !std::ranges::all_of(inputs, [&](Output input) { return HasOriginal(input, node); })) return;
    for (Output& input : inputs) input = Last(input, node);
    inputs.push_back(graph_.AddConstant(node, Tensor::Scalar(kToFirst[((*axis)[0] + 4) % 4])));
    Hand(node, std::move(inputs), {});
  }

  void MovePad(Node& node) {
    const std::optional<Dims> amounts = BareInts(node.inputs[1]);
    if (!amounts || amounts->size() != 8 || !HasOriginal(node.inputs[0], node)) return;
    const Tensor moved = Tensor::OfInts(DType::kInt64, MovedLast(*amounts, 2)).Reshaped({4, 2});
    Hand(node, {Last(node.inputs[0], node), graph_.AddConstant(node, moved)}, {});
  }

  void MoveMean(Node& node) {
    if (BareInts(node.inputs[1]) != Dims{2, 3} || !HasOriginal(node.inputs[0], node)) return;
    Hand(node, {Last(node.inputs[0], node), Ints(node, {1, 2})}, Without(node.attrs, {"Tidx"}),
         node.attrs.Get<bool>("keep_dims"));
  }

  PlanGraph& graph_;
  const Fusibility fusibility_;
};

}  // namespace

void MoveChannelsLast(PlanGraph& graph) {
  Mover mover(graph);
  graph.ForEach([&](Node& node) { mover.Visit(node); });
}

}  // namespace sluice::internal
