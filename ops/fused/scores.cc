#include "ops/fused/scores.h"

#include <algorithm>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "ops/fused/fused.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// A block of this many stays in the first-level cache.
constexpr int64_t kBlockFloats = 1 << 13;

Dims Permuted(const Dims& dims, const Dims& order) {
  Dims permuted;
  for (const int64_t axis : order) permuted.push_back(dims[axis]);
  return permuted;
}

Dims Inverse(const Dims& order) {
  Dims inverse(order.size());
  for (int axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

PartialShape Transposed(const PartialShape& matrices) {
  return matrices.Slice(0, -2).Concat({matrices.dim(-1), matrices.dim(-2)});
}

void CheckSteps(const Attrs& attrs) {
  const Dims& steps = attrs.Get<Dims>("steps");
  std::vector<DType> operands;
  int softmaxes = 0;
  for (const int64_t number : steps) {
    if (number < 0 || number > static_cast<int>(ScoreStep::kSoftmax))
      throw InvalidArgument("there is no step ", number);
    const auto step = static_cast<ScoreStep>(number);
    if (TakesOperand(step)) operands.push_back(step == ScoreStep::kSelect ? DType::kBool : DType::kFloat);
    softmaxes += step == ScoreStep::kSoftmax;
  }
  if (softmaxes > 1 || std::ssize(attrs.Get<std::vector<float>>("numbers")) != steps.size() ||
      operands != attrs.Get<std::vector<DType>>("Toperands")) {
    throw InvalidArgument("each step needs a number, and a mask if it takes one, and only one may be a softmax");
  }
}

void ShapeOfScoresShape(ShapeContext& c) {
  c.set_output_ints(0, ScoresShape(c.attrs(), [&](int i) { return c.input(i); }, OperandCount(c.attrs())).dims());
}

void ShapeOfScoresCpu(KernelContext& k) {
  const auto shape_of = [&](int i) -> PartialShape { return k.input(i).shape(); };
  k.set_output(0, Tensor::OfInts(k.output_type(0), ScoresShape(k.attrs(), shape_of, OperandCount(k.attrs())).dims()));
}

}  // namespace

OpBuilder DefineOnScores(OpRegistry& registry, std::string_view op) {
  return registry.Define(op)
      .Is(Trait::kPlanOnly)
      .Input("q: float")
      .Input("k: float")
      .Input("operands: Toperands")
      .Attr("Toperands: list(type) >= 0")
      .Attr("steps: list(int)")
      .Attr("numbers: list(float)")
      .Attr("broadcasts: bool")
      .Attr("q_order: list(int) >= 3")
      .Attr("k_order: list(int) >= 3");
}

PartialShape InFormulaOrder(const PartialShape& shape, const Dims& order) {
  for (int axis = 0; axis < order.size(); ++axis) {
    if (std::ranges::count(order, axis) != 1) throw InvalidArgument(order, " is no permutation");
  }
  return Permuted(ShapeContext::WithRank(shape, order.size()).dims(), order);
}

PartialShape AsResult(const PartialShape& shape, const Dims& order) { return InFormulaOrder(shape, order); }

PartialShape ProductShape(const Attrs& attrs, const PartialShape& a, const PartialShape& b) {
  if (a.rank() != b.rank() || !a.dim(-1).CouldBe(b.dim(-2))) {
    throw InvalidArgument("can't multiply ", a, " by ", b, ": the inner dimensions must be equal");
  }
  const PartialShape batch = attrs.Get<bool>("broadcasts") ? ShapeContext::Broadcast(a.Slice(0, -2), b.Slice(0, -2))
                                                           : ShapeContext::Merge(a.Slice(0, -2), b.Slice(0, -2));
  return batch.Concat({a.dim(-2), b.dim(-1)});
}

PartialShape ScoresShape(const Attrs& attrs, FunctionRef<PartialShape(int input)> shape_of, int operands) {
  CheckSteps(attrs);
  PartialShape scores = ProductShape(attrs, InFormulaOrder(shape_of(kQ), attrs.Get<Dims>("q_order")),
                                     InFormulaOrder(shape_of(kK), attrs.Get<Dims>("k_order")));
  for (int i = 0; i < std::min(operands, OperandCount(attrs)); ++i) {
    scores = ShapeContext::WithRank(ShapeContext::Broadcast(scores, shape_of(kFirstOperand + i)), scores.rank());
  }
  return scores;
}

int OperandCount(const Attrs& attrs) { return static_cast<int>(attrs.Get<std::vector<DType>>("Toperands").size()); }

// The scores have the result's batch and rows.
Shape FullScores(PrepareContext& p) {
  const Dims& order = p.attr<Dims>("order");
  Dims sizes(order.size());
  for (int axis = 0; axis < order.size(); ++axis) sizes[order[axis]] = p.output_shape(0).dim(axis);
  sizes.back() = InFormulaOrder(p.input_shape(p.num_inputs() - 1), p.attr<Dims>("v_order")).dim(-2).value();
  return sizes;
}

GradientShapes::GradientShapes(const Attrs& attrs, FunctionRef<PartialShape(int input)> shape_of) {
  const int operands = OperandCount(attrs);
  const auto input = [&](int i, std::string_view order) { return InFormulaOrder(shape_of(i), attrs.Get<Dims>(order)); };
  const PartialShape q = input(kQ, "q_order"), v = input(kFirstOperand + operands, "v_order");
  const PartialShape gradient = input(kFirstOperand + operands + 1, "gradient_order");
  const PartialShape weights = ScoresShape(attrs, shape_of, operands);
  const PartialShape of_weights = ProductShape(attrs, gradient, Transposed(v));
  ShapeContext::Merge(weights.Slice(-2), of_weights.Slice(-2));
  scores = ShapeContext::Broadcast(weights, of_weights);
  const int summed_to = static_cast<int>(attrs.Get<int64_t>("summed_to"));
  const PartialShape of_scores = summed_to < 0 ? scores : ScoresShape(attrs, shape_of, summed_to);
  results[kOfQ] = of_scores.WithDim(-1, q.dim(-1));
  results[kOfK] = Transposed(of_scores).WithDim(-1, q.dim(-1));
  results[kOfV] = ProductShape(attrs, Transposed(weights), gradient);
}

Matrices::Matrices(const Shape& batch, const Dims& dims, const Dims& strides) : batch_(batch), strides_(strides) {
  for (int axis = 0; axis < dims.size(); ++axis) strides_[axis] *= dims[axis] != 1;
}

Matrices Matrices::OfInput(const Shape& batch, const Shape& shape, const Dims& order) {
  return {batch, Permuted(shape.dims(), order), Permuted(shape.strides(), order)};
}

Matrices Matrices::OfResult(const Shape& batch, const Shape& shape, const Dims& order) {
  return OfInput(batch, shape, Inverse(order));
}

int64_t Matrices::Offset(int64_t item, int64_t row) const {
  int64_t offset = row * row_stride();
  for (int axis = batch_.rank() - 1; axis >= 0; item /= batch_.dim(axis--)) {
    offset += item % batch_.dim(axis) * strides_[axis];
  }
  return offset;
}

MatrixView Matrices::View(const Tensor& tensor, int64_t item, Range rows, int64_t cols) const {
  return {tensor.values<float>().data() + Offset(item, rows.begin), {rows.size(), row_stride()}, {cols, col_stride()}};
}

Scores::Scores(PrepareContext& p, const Shape& shape)
    : batch_(Dims(std::span(shape.dims()).first(shape.rank() - 2))),
      rows_(shape.dim(-2)),
      depth_(p.input_shape(kQ).dim(static_cast<int>(p.attr<Dims>("q_order").back()))),
      keys_(shape.dim(-1)),
      stride_(RoundUp(keys_, kLineFloats)),
      q_(Matrices::OfInput(batch_, p.input_shape(kQ), p.attr<Dims>("q_order"))),
      k_(Matrices::OfInput(batch_, p.input_shape(kK), p.attr<Dims>("k_order"))) {
  const int64_t most = std::clamp<int64_t>(kBlockFloats / stride_ / 12 * 12, 12, kMostRows);
  block_rows_ = std::min(most, RoundUp(CeilDiv(rows_, CeilDiv(rows_, most)), 2));
  const Dims& kinds = p.attr<Dims>("steps");
  for (int i = 0, input = kFirstOperand; i < kinds.size(); ++i) {
    Step& step = steps_.emplace_back(Step{static_cast<ScoreStep>(kinds[i]), p.attr<std::vector<float>>("numbers")[i]});
    if (step.kind == ScoreStep::kSoftmax) softmax_ = i;
    if (!TakesOperand(step.kind)) continue;
    step.input = input++;
    Dims dims = p.input_shape(step.input).dims();
    while (dims.size() < shape.rank()) dims.insert(0, 1);
    step.operand = Matrices(batch_, dims, Shape(dims).strides());
  }
  if (steps_.empty() || steps_[softmax_].kind != ScoreStep::kSoftmax) throw InvalidArgument("no step is a softmax");
}

Scores::Block Scores::BlockAt(int64_t item, int64_t index, float* memory) const {
  const Range rows{index * block_rows_, std::min(rows_, (index + 1) * block_rows_)};
  return {item, rows, {memory, rows.size(), keys_, stride_}};
}

Rescaling Scores::Apply(KernelContext& k, std::span<const Step> steps, Pass pass, const Block& block) const {
  Rescaling owed;
  for (const Step& step : steps) {
    const auto operand = [&] { return step.operand.View(k.input(step.input), block.item, block.rows, keys_); };
    const bool rescales = step.kind == ScoreStep::kScale || step.kind == ScoreStep::kAdd;
    if (rescales && owed.addend.data) RescaleRows(block.values, std::exchange(owed, {}), {});
    if (step.kind == ScoreStep::kScale) owed.scale *= step.number;
    if (step.kind == ScoreStep::kAdd && pass == Pass::kValues) owed.addend = operand();
    if (step.kind == ScoreStep::kMultiply) RescaleRows(block.values, std::exchange(owed, {}), operand());
    if (step.kind != ScoreStep::kSelect) continue;
    const bool* flags = k.input(step.input).values<bool>().data() + step.operand.Offset(block.item, block.rows.begin);
    HideScores(block.values, std::exchange(owed, {}), {flags, step.operand.row_stride(), step.operand.col_stride()},
               pass == Pass::kValues ? step.number : 0);
  }
  return owed;
}

void Scores::Exponentiate(KernelContext& k, const float* packed_k, const Block& block, float* totals) const {
  Gemm({.a = Q(k, block),
        .b = K(k, block.item),
        .packed_b = packed_k,
        .c = block.values.data,
        .c_rows = {block.rows.size(), stride_}});
  ExponentiateRows(block.values, Apply(k, std::span(steps_).first(softmax_), Pass::kValues, block), totals);
}

void Scores::ApplyLaterSteps(KernelContext& k, const Block& block) const {
  const Rescaling owed = Apply(k, std::span(steps_).subspan(softmax_ + 1), Pass::kGradients, block);
  if (owed.scale != 1) RescaleRows(block.values, owed, {});
}

// What is left of them only multiplies, so their order doesn't matter.
void Scores::UndoEarlierSteps(KernelContext& k, const Block& block) const {
  const Rescaling owed = Apply(k, std::span(steps_).first(softmax_), Pass::kGradients, block);
  if (owed.scale != 1) RescaleRows(block.values, owed, {});
}

void RegisterScoresShape(OpRegistry& registry) {
  DefineOnScores(registry, "_ScoresShape")
      .Output("shape: out_type")
      .Attr("out_type: {int32, int64}")
      .Shape(ShapeOfScoresShape)
      .Cpu(ShapeOfScoresCpu)
      .ReadsOnlyShapes();
}

}  // namespace sluice::internal
