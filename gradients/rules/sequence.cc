// The gradients of the fused recurrent cells and of CTC. As in TensorFlow, those of a cell flow only from its state,
// and its gates count as constants.
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

// Adds the node's gradient op, which takes its inputs, its first `outputs` and the gradients of the outputs `states`.
Operation AddGradientOp(GradientContext& g, std::string_view op, int outputs, std::initializer_list<int> states) {
  InputList inputs = g.op().inputs();
  for (int i = 0; i < outputs; ++i) inputs.push_back(g.output(i));
  for (const int state : states) inputs.push_back(g.upstream(state));
  return g.scope().Add(op, inputs, CopyAttrs(g, {"use_peephole"}));
}

// Sets the gradients of w and b in `[x, h] w + b`, from that of the sum.
void SetAffine(GradientContext& g, int w, int b, const Input& h, Output sum) {
  const Scope& s = g.scope();
  if (g.needs(w)) g.set(w, ops::MatMul(s, ops::Concat(s, {g.input(0), h}, 1), sum, {.transpose_a = true}));
  if (g.needs(b)) g.set(b, ops::Sum(s, sum, 0));
}

void LstmCellGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Operation back = AddGradientOp(g, "LSTMBlockCellGrad", 6, {1, 6});
  const Output joined = ops::MatMul(s, back.output(1), g.input(3), {.transpose_b = true});
  const std::vector<Output> parts = ops::SplitV(s, joined, ops::Pack(s, {SizeAlong(g, g.input(0), 1), -1}), 1);
  g.set(0, parts[0]);
  g.set(1, back.output(0));
  g.set(2, parts[1]);
  for (const int peephole : {0, 1, 2}) g.set(4 + peephole, back.output(2 + peephole));
  SetAffine(g, 3, 7, g.input(2), back.output(1));
}

void LstmSequenceGrad(GradientContext& g) {
  const Operation back = AddGradientOp(g, g.type().ends_with("V2") ? "BlockLSTMGradV2" : "BlockLSTMGrad", 7, {1, 6});
  for (int i = 0; i < back.num_outputs(); ++i) g.set(i + 1, back.output(i));
}

void GruCellGrad(GradientContext& g) {
  const Operation back = AddGradientOp(g, "GRUBlockCellGrad", 3, {3});
  for (const int i : {0, 1}) g.set(i, back.output(i));
  SetAffine(g, 2, 4, g.input(1), back.output(3));
  SetAffine(g, 3, 5, ops::Mul(g.scope(), g.input(1), g.output(0)), back.output(2));
}

// The op has worked out the gradient of each sequence's loss already.
void CtcLossGrad(GradientContext& g) {
  const Term of_logits =
      Term(g, g.output(1)).Op("PreventGradient", {}, {{"message", "CTCLoss has no second derivative"}});
  g.set(0, of_logits * ops::ExpandDims(g.scope(), g.upstream(0), -1));
}

}  // namespace

void RegisterSequenceGradients(GradientRegistry& registry) {
  registry.Add("LSTMBlockCell", LstmCellGrad);
  for (const char* op : {"BlockLSTM", "BlockLSTMV2"}) registry.Add(op, LstmSequenceGrad);
  registry.Add("GRUBlockCell", GruCellGrad);
  for (const char* op : {"LSTMBlockCellGrad", "BlockLSTMGrad", "BlockLSTMGradV2", "GRUBlockCellGrad"}) {
    registry.Add(op, RefuseGradient);
  }
  registry.Add("CTCLoss", CtcLossGrad);
  registry.NoGradient({"CTCGreedyDecoder", "CTCBeamSearchDecoder", "EditDistance"});
}

}  // namespace sluice::internal
