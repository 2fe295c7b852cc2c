// The gradients of convolution, pooling, biases, softmax and the losses, and of their gradients.
#include "gradients/rules/nn.h"

#include <string>

#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "graph/schema/op_def.h"
#include "sluice/op_registry.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {
namespace {

Attrs WindowAttrsOf(const GradientContext& g) {
  return CopyAttrs(g, {"ksize", "ksizes", "strides", "padding", "explicit_paddings", "dilations", "rates",
                       "data_format", "use_cudnn_on_gpu", "include_batch_in_index"});
}

// The three ops of a kind of convolution are the partial derivatives of one triple product, of an input, a filter and
// an output. So the gradient of each is the other two, with the upstream gradient in the place of its own result.
void ConvGrad(GradientContext& g) {
  const std::string& op = g.type();
  const std::string kind = op.substr(0, op.find("Backprop"));
  int result = 2;
  if (op.find("Input") != op.npos) result = 0;
  if (op.find("Filter") != op.npos) result = 1;
  const auto part = [&](int i) { return i == result ? g.upstream(0) : g.input(i); };
  const auto add = [&](const char* suffix, const InputList& inputs) {
    return g.scope().Apply(kind + suffix + (*suffix && kind == "Conv3D" ? "V2" : ""), inputs, WindowAttrsOf(g));
  };
  if (result != 0 && g.needs(0)) g.set(0, add("BackpropInput", {g.ShapeOf(g.input(0)), part(1), part(2)}));
  if (result != 1 && g.needs(1)) g.set(1, add("BackpropFilter", {part(0), g.ShapeOf(g.input(1)), part(2)}));
  if (result != 2 && g.needs(2)) g.set(2, add("", {part(0), part(1)}));
}

// The forward op of a pooling op's family, such as "MaxPool3D".
std::string PoolOf(const GradientContext& g) { return g.type().substr(0, g.type().find_first_of("GV")); }

// Adds `op`, or its V2 form if that is the node's, on the forward input and output and the upstream gradient.
Output MaxPoolLike(GradientContext& g, std::string op, Output pooled) {
  InputList inputs = {g.input(0), pooled, g.upstream(0)};
  if (g.type().ends_with("V2")) {
    op += "V2";
    inputs.insert(inputs.end(), {g.input(g.num_inputs() - 2), g.input(g.num_inputs() - 1)});
  }
  Attrs attrs = WindowAttrsOf(g);
  if (op != "MaxPoolGrad") attrs.Erase("explicit_paddings");
  return g.scope().Apply(op, inputs, std::move(attrs));
}

void MaxPoolGrad(GradientContext& g) { g.set(0, MaxPoolLike(g, PoolOf(g) + "Grad", g.output(0))); }

// Which input is the largest doesn't change nearby, so the forward tensors have gradient zero.
void MaxPoolGradGrad(GradientContext& g) {
  const bool second = g.type().starts_with(PoolOf(g) + "GradGrad");
  if (g.needs(2)) g.set(2, MaxPoolLike(g, PoolOf(g) + (second ? "Grad" : "GradGrad"), g.input(1)));
}

void AvgPoolGrad(GradientContext& g) {
  g.set(0, g.scope().Apply(PoolOf(g) + "Grad", {g.ShapeOf(g.input(0)), g.upstream(0)}, WindowAttrsOf(g)));
}

void AvgPoolGradGrad(GradientContext& g) { g.set(1, g.scope().Apply(PoolOf(g), {g.upstream(0)}, WindowAttrsOf(g))); }

// The gradient ops have the gradient as input 1.
void WithArgmaxGrad(GradientContext& g) {
  const bool forward = g.num_inputs() == 1;
  const char* op = g.type() == "MaxPoolGradWithArgmax" ? "MaxPoolGradGradWithArgmax" : "MaxPoolGradWithArgmax";
  g.set(forward ? 0 : 1,
        g.scope().Apply(op, {g.input(0), g.upstream(0), forward ? g.output(1) : g.input(2)}, WindowAttrsOf(g)));
}

void FractionalPoolGrad(GradientContext& g) {
  InputList inputs = {g.input(0), g.output(0)};
  if (g.type() == "FractionalAvgPool") inputs = {ops::Cast(g.scope(), g.ShapeOf(g.input(0)), DType::kInt64)};
  inputs.insert(inputs.end(), {g.upstream(0), g.output(1), g.output(2)});
  g.set(0, g.scope().Apply(g.type() + "Grad", inputs, CopyAttrs(g, {"overlapping"})));
}

void DilationGrad(GradientContext& g) {
  for (const int i : {0, 1}) {
    const char* op = i == 0 ? "Dilation2DBackpropInput" : "Dilation2DBackpropFilter";
    if (g.needs(i)) g.set(i, g.scope().Apply(op, {g.input(0), g.input(1), g.upstream(0)}, WindowAttrsOf(g)));
  }
}

// The patches of a tensor that numbers its elements from 1 tell where each element came from, or 0 for the padding.
void PatchesGrad(GradientContext& g) {
  const Term shape(g, g.ShapeOf(g.input(0))), size = shape.As(DType::kInt64).Op("Prod", {0});
  const Term numbers = Term(g, ops::Range(g.scope(), 1, size + 1)).Op("Reshape", {shape});
  const Term sources = numbers.Op(g.type(), {}, WindowAttrsOf(g)) - 1;
  g.set(0, Term(g, g.upstream(0)).Op("UnsortedSegmentSum", {sources, size}).Op("Reshape", {shape}));
}

void BiasAddGrad(GradientContext& g) {
  if (g.needs(0)) g.set(0, g.upstream(0));
  if (g.needs(1)) g.set(1, g.scope().Apply("BiasAddGrad", {g.upstream(0)}, CopyAttrs(g, {"data_format"})));
}

void BiasAddGradGrad(GradientContext& g) {
  g.set(0, g.scope().Apply("BiasAdd", {g.ZerosLike(g.input(0)), g.upstream(0)}, CopyAttrs(g, {"data_format"})));
}

Output RowSums(const Scope& s, Output x) { return ops::Sum(s, x, -1, {.keep_dims = true}); }

// The gradient of the logits, from that of their softmax.
Output ThroughSoftmax(const Scope& s, Output softmax, Output gradient) {
  return ops::Mul(s, ops::Sub(s, gradient, RowSums(s, ops::Mul(s, gradient, softmax))), softmax);
}

void SoftmaxGrad(GradientContext& g) { g.set(0, ThroughSoftmax(g.scope(), g.output(0), g.upstream(0))); }

void LogSoftmaxGrad(GradientContext& g) {
  const Scope& s = g.scope();
  g.set(0, ops::Sub(s, g.upstream(0), ops::Mul(s, RowSums(s, g.upstream(0)), ops::Exp(s, g.output(0)))));
}

// Output 1 is softmax(logits) - labels, which is the loss's gradient. It has an upstream one in a second derivative.
void CrossEntropyGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const bool dense = g.type() == "SoftmaxCrossEntropyWithLogits";
  const Output of_rows = ops::ExpandDims(s, g.upstream(0), -1);
  const bool broadcasts = dense && !(g.input(0).shape().IsFullyKnown() && g.input(0).shape() == g.input(1).shape());
  const auto logits = [&] { return broadcasts ? ops::BroadcastTo(s, g.input(0), g.ShapeOf(g.output(1))) : g.input(0); };
  const auto set = [&](int i, Output gradient) {
    if (!broadcasts) return g.set(i, gradient);
    const Output shape = g.ShapeOf(g.input(i));
    const Output axes = s.Apply("BroadcastGradientArgs", {shape, g.ShapeOf(g.output(1))});
    g.set(i, ops::Reshape(s, ops::Sum(s, gradient, axes), shape));
  };
  if (g.needs(0)) {
    const Output first = ops::Mul(s, of_rows, g.output(1));
    set(0, g.has_upstream(1) ? ops::Add(s, first, ThroughSoftmax(s, ops::Softmax(s, logits()), g.upstream(1))) : first);
  }
  if (dense && g.needs(1)) {
    const Output first = ops::Mul(s, of_rows, ops::LogSoftmax(s, logits()));
    set(1, ops::Neg(s, g.has_upstream(1) ? ops::Add(s, first, g.upstream(1)) : first));
  }
}

void L2LossGrad(GradientContext& g) { g.set(0, ops::Mul(g.scope(), g.input(0), g.upstream(0))); }

// Scatters into the flattened input.
void TopKGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output shape = g.ShapeOf(g.input(0)), size = ops::Prod(s, shape);
  const Output rows_shape = ops::StridedSlice(s, shape, {0}, {-1}, {1});
  const Output width = ops::StridedSlice(s, shape, {-1}, {0}, {1}, {.shrink_axis_mask = 1});
  const Output rows = ops::Reshape(s, ops::Range(s, 0, ops::Prod(s, rows_shape)), rows_shape);
  const Output at =
      ops::Add(s, ops::ExpandDims(s, ops::Mul(s, rows, width), -1), ops::Cast(s, g.output(1), DType::kInt32));
  g.set(0, ops::Reshape(s, ops::UnsortedSegmentSum(s, g.upstream(0), at, size), shape));
}

}  // namespace

void RegisterNnGradients(GradientRegistry& registry) {
  for (const std::string kind : {"Conv2D", "DepthwiseConv2dNative"}) {
    for (const char* suffix : {"", "BackpropInput", "BackpropFilter"}) registry.Add(kind + suffix, ConvGrad);
  }
  for (const std::string version : {"", "V2"}) {
    registry.Add("MaxPool" + version, MaxPoolGrad);
    registry.Add("MaxPoolGrad" + version, MaxPoolGradGrad);
    registry.Add("MaxPoolGradGrad" + version, MaxPoolGradGrad);
    registry.Add("TopK" + version, TopKGrad);
  }
  registry.Add("AvgPool", AvgPoolGrad);
  registry.Add("AvgPoolGrad", AvgPoolGradGrad);
  for (const char* suffix : {"", "BackpropInput", "BackpropFilter", "BackpropInputV2", "BackpropFilterV2"}) {
    registry.Add(StrCat("Conv3D", suffix), ConvGrad);
  }
  registry.Add("MaxPool3D", MaxPoolGrad);
  for (const char* op : {"MaxPool3DGrad", "MaxPool3DGradGrad"}) registry.Add(op, MaxPoolGradGrad);
  registry.Add("AvgPool3D", AvgPoolGrad);
  registry.Add("AvgPool3DGrad", AvgPoolGradGrad);
  for (const char* order : {"", "Grad", "GradGrad"})
    registry.Add(StrCat("MaxPool", order, "WithArgmax"), WithArgmaxGrad);
  for (const char* op : {"FractionalMaxPool", "FractionalAvgPool"}) registry.Add(op, FractionalPoolGrad);
  registry.Add("Dilation2D", DilationGrad);
  for (const char* op : {"ExtractImagePatches", "ExtractVolumePatches"}) registry.Add(op, PatchesGrad);
  for (const char* op :
       {"FractionalMaxPoolGrad", "FractionalAvgPoolGrad", "Dilation2DBackpropInput", "Dilation2DBackpropFilter"}) {
    registry.Add(op, RefuseGradient);
  }
  registry.Add("BiasAdd", BiasAddGrad);
  registry.Add("BiasAddV1", BiasAddGrad);
  registry.Add("BiasAddGrad", BiasAddGradGrad);
  registry.Add("Softmax", SoftmaxGrad);
  registry.Add("LogSoftmax", LogSoftmaxGrad);
  registry.Add("SoftmaxCrossEntropyWithLogits", CrossEntropyGrad);
  registry.Add("SparseSoftmaxCrossEntropyWithLogits", CrossEntropyGrad);
  registry.Add("L2Loss", L2LossGrad);
  RegisterNormalizationGradients(registry);

  registry.NoGradient({"InTopK", "InTopKV2"});
  for (const std::string& op : OpRegistry::Global().Names()) {
    if (OpRegistry::Global().Find(op)->traits.Has(Trait::kOptimizer)) registry.NoGradient({op});
  }
}

}  // namespace sluice::internal
