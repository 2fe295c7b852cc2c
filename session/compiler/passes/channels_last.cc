// The CPU's kernels want channels last, and each would transpose an NCHW image on the way in and out. This makes those
// transposes nodes, and moves them down the graph until they meet and cancel.
#include <algorithm>

#include "session/compiler/passes/fusion.h"
#include "session/compiler/passes/passes.h"

namespace sluice::internal {
namespace {

using Order = std::array<int64_t, 4>;
constexpr Order kToLast = {0, 2, 3, 1}, kToFirst = {0, 3, 1, 2};

// An op that has a "data_format".
struct ImageOp {
  std::string_view name;
  std::string_view inputs;  // 'i' for an image, 's' for the sizes of one, and '-' for anything else.
  bool gives_image;         // As its first output.
};

constexpr ImageOp kImageOps[] = {
    {"Conv2D", "i", true},
    {"Conv2DBackpropInput", "s-i", true},
    {"Conv2DBackpropFilter", "i-i", false},
    {"DepthwiseConv2dNative", "i", true},
    {"DepthwiseConv2dNativeBackpropInput", "s-i", true},
    {"DepthwiseConv2dNativeBackpropFilter", "i-i", false},
    {"MaxPool", "i", true},
    {"MaxPoolGrad", "iii", true},
    {"AvgPool", "i", true},
    {"AvgPoolGrad", "si", true},
    {"FusedBatchNorm", "i", true},
    {"FusedBatchNormV2", "i", true},
    {"FusedBatchNormV3", "i", true},
    {"FusedBatchNormGrad", "ii", true},
    {"FusedBatchNormGradV2", "ii", true},
    {"FusedBatchNormGradV3", "ii", true},
    {"BiasAdd", "i", true},
    {"BiasAddGrad", "i", false},
};

constexpr std::string_view kElementwise[] = {"Abs",           "Add",       "AddN",     "AddV2", "Elu",     "LeakyRelu",
                                             "LeakyReluGrad", "Maximum",   "Minimum",  "Mul",   "Neg",     "Relu",
                                             "Relu6",         "Relu6Grad", "ReluGrad", "Selu",  "Sigmoid", "Softplus",
                                             "RealDiv",       "Square",    "Sub",      "Tanh"};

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
    const auto* op = std::ranges::find(kImageOps, node.op, &ImageOp::name);
    if (op != std::end(kImageOps)) return MoveImageOp(*op, node);
    if (node.outputs[0].shape.rank() != 4) return MoveMean(node);
    if (std::ranges::count(kElementwise, node.op)) return MoveElementwise(node);
    if (node.op == "ConcatV2") return MoveConcat(node);
    node.op == "Pad" ? MovePad(node) : MoveMean(node);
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
    InheritControlInputs(reader, NodeOf(image));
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

  void MoveImageOp(const ImageOp& op, Node& node) {
    if (node.attrs.Get<std::string>("data_format") != "NCHW") return;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] == 'i' && node.inputs[i].shape().rank() != 4) return;
      if (op.inputs[i] == 's' && BareInts(node.inputs[i]).value_or(Dims()).size() != 4) return;
    }
    if (node.op.starts_with("BiasAdd") && !HasOriginal(node.inputs[0], node)) return;  // It is as quick either way.
    std::vector<Output> inputs = node.inputs;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] == 'i') inputs[i] = Last(inputs[i], node);
      if (op.inputs[i] == 's') inputs[i] = Ints(node, MovedLast(*BareInts(inputs[i])));
    }
    Attrs attrs = node.attrs;
    for (const std::string_view name : {"strides", "dilations", "ksize", "explicit_paddings"}) {
      const Dims list = attrs.GetOr(name, Dims());
      if (list.size() == 4 || list.size() == 8) attrs.Set(name, MovedLast(list, list.size() / 4));
    }
    Hand(node, std::move(inputs), attrs.Set("data_format", "NHWC"), op.gives_image);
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
    if (node.op != "Mean" || BareInts(node.inputs[1]) != Dims{2, 3} || !HasOriginal(node.inputs[0], node)) return;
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
