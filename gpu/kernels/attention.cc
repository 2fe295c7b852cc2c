// _Attention and _AttentionGrad. See ops/fused/scores.h.
//
// The gradient, and any attention that the tiled kernel can't take, are products with one task between them. Their
// scores exist for a few items of the batch at a time, and only while the node runs.
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/kernels/tiled_attention.h"
#include "gpu/runtime/run.h"
#include "gpu/tasks/task.h"
#include "ops/common/operands.h"
#include "ops/fused/scores.h"

namespace sluice::internal::gpu {
namespace {

using Op = Task::Op;
using Places = internal::Matrices;

constexpr int64_t kMostScores = 1 << 25;

Shape BatchOf(const Dims& scores) { return Dims(std::span(scores).first(scores.size() - 2)); }

Matrices InputOf(KernelContext& k, const Dims& scores, int i, std::string_view order) {
  return {k.input(i).data(), Places::OfInput(BatchOf(scores), k.input(i).shape(), k.attr<Dims>(order)).strides()};
}

Matrices ResultOf(KernelContext& k, const Dims& scores, int i, std::string_view order) {
  return {k.output(i).data(), Places::OfResult(BatchOf(scores), k.output_shape(i), k.attr<Dims>(order)).strides()};
}

AttentionProblem ProblemOf(KernelContext& k, const Dims& scores) {
  const int v = kFirstOperand + OperandCount(k.attrs());
  const auto last_of = [&](int i, std::string_view order) {
    return k.input(i).shape().dims()[k.attr<Dims>(order).back()];
  };
  AttentionProblem problem = {scores,
                              last_of(kQ, "q_order"),
                              last_of(v, "v_order"),
                              InputOf(k, scores, kQ, "q_order"),
                              InputOf(k, scores, kK, "k_order"),
                              InputOf(k, scores, v, "v_order")};
  std::vector<MaskStep>* steps = &problem.before;
  const Dims& kinds = k.attr<Dims>("steps");
  for (int i = 0, input = kFirstOperand; i < kinds.size(); ++i) {
    MaskStep step = {static_cast<ScoreStep>(kinds[i]), k.attr<std::vector<float>>("numbers")[i]};
    if (TakesOperand(step.kind)) {
      const Tensor& operand = k.input(input++);
      step.operand = {operand.data(), BroadcastLayout(operand.shape(), scores).strides};
    }
    if (step.kind == ScoreStep::kSoftmax) {
      steps = &problem.after;
    } else {
      steps->push_back(step);
    }
  }
  return problem;
}

// Some of a problem's items along its first axis.
class Slice {
 public:
  static void ForEach(KernelContext& k, const AttentionProblem& problem, FunctionRef<void(const Slice&)> visit) {
    const int64_t items = problem.scores[0],
                  most = std::max<int64_t>(1, kMostScores / (Shape(problem.scores).size() / items));
    for (int64_t first = 0; first < items; first += most)
      visit(Slice(k, problem, first, std::min(most, items - first)));
  }

  const Dims& scores() const { return scores_; }
  int64_t rows() const { return scores_[scores_.size() - 2]; }
  int64_t keys() const { return scores_.back(); }

  Matrices Of(const Matrices& whole, size_t bytes = sizeof(float)) const {
    return {static_cast<const char*>(whole.data) + first_ * whole.strides[0] * bytes, whole.strides};
  }
  static Matrices Dense(const Tensor& x) { return {x.data(), x.shape().strides()}; }

  void Multiply(int64_t rows, int64_t depth, int64_t cols, const Matrices& a, const Matrices& b,
                const Matrices& c) const {
    gpu::Multiply(k_, {DType::kFloat, BatchOf(scores_).dims(), rows, depth, cols, a, b, c});
  }

  // Of the scores' shape.
  Tensor Product(int64_t depth, const Matrices& a, const Matrices& b) const {
    Tensor product = k_.Allocate(DType::kFloat, scores_);
    if (depth == 0) FillZeros(product);
    if (depth > 0) Multiply(rows(), depth, keys(), Of(a), Of(b), Dense(product));
    return product;
  }

  // As a gradient, `value` meets only what multiplies it.
  Task::Value Apply(Task& task, std::span<const MaskStep> steps, Task::Value value, bool is_gradient) const {
    for (const MaskStep& step : steps) {
      const auto operand = [&](DType dtype) {
        return task.Load(dtype, step.operand.strides, Of(step.operand, SizeOf(dtype)).data);
      };
      if (step.kind == ScoreStep::kScale) value = task.Apply(Op::kMul, value, task.Constant(step.number));
      if (step.kind == ScoreStep::kAdd && !is_gradient) value = task.Apply(Op::kAdd, value, operand(DType::kFloat));
      if (step.kind == ScoreStep::kMultiply) value = task.Apply(Op::kMul, value, operand(DType::kFloat));
      if (step.kind != ScoreStep::kSelect) continue;
      value = task.Apply(Op::kSelect,
                         std::array{operand(DType::kBool), value, task.Constant(is_gradient ? 0 : step.number)});
    }
    return value;
  }

  void Run(Task& task) const {
    if (!task.Fits()) throw LeftToCpu{"it has too many masks"};
    task.Run(GpuOf(k_));
  }

 private:
  Slice(KernelContext& k, const AttentionProblem& problem, int64_t first, int64_t count)
      : k_(k), scores_(problem.scores), first_(first) {
    scores_[0] = count;
  }

  KernelContext& k_;
  Dims scores_;
  int64_t first_;
};

void Attend(KernelContext& k, const Dims& scores) {
  if (k.output_shape(0).size() == 0 || Shape(scores).size() == 0) return FillZeros(k.output(0));
  const AttentionProblem problem = ProblemOf(k, scores);
  const Matrices result = ResultOf(k, scores, 0, "order");
  if (TryTiledAttention(k, problem, result)) return;
  Slice::ForEach(k, problem, [&](const Slice& slice) {
    Tensor weights = slice.Product(problem.depth, problem.q, problem.k);
    Task task(slice.scores(), 1);
    const Task::Value softmax = task.Softmax(slice.Apply(task, problem.before, task.Load(weights), false));
    task.Store(slice.Apply(task, problem.after, softmax, true), weights);
    slice.Run(task);
    slice.Multiply(slice.rows(), slice.keys(), problem.width, Slice::Dense(weights), slice.Of(problem.v),
                   slice.Of(result));
  });
}

// One of the gradient's outputs. If that was broadcast, the items' parts are made apart, and then summed.
class Gradient {
 public:
  Gradient(KernelContext& k, Result which, const Dims& scores, const Shape& shape)
      : k_(k), which_(which), shape_(shape) {
    if (!k.needs_output(which) || k.output(which).size() == 0) return;
    Dims sizes = BatchOf(scores).dims();
    sizes.append(Dims{scores[scores.size() - (which == kOfQ ? 2 : 1)], shape.dim(-1)});
    if (Shape(sizes) != shape) parts_ = k.Allocate(DType::kFloat, sizes);
    places_ = parts_ ? Slice::Dense(parts_) : ResultOf(k, scores, which, kResultOrders[which]);
  }

  // Makes the slice's part of it the product of `a`, which is the slice's own, and `b`.
  void Set(const Slice& slice, const Matrices& a, const Matrices& b) const {
    const int64_t rows = which_ == kOfQ ? slice.rows() : slice.keys(),
                  depth = which_ == kOfQ ? slice.keys() : slice.rows();
    if (places_) slice.Multiply(rows, depth, shape_.dim(-1), a, slice.Of(b), slice.Of(*places_));
  }

  void Finish() const {
    if (!parts_) return;
    Dims reduced(shape_.rank());
    for (int axis = 0; axis < shape_.rank(); ++axis) reduced[axis] = shape_.dim(axis) != parts_.dim(axis);
    const Tensor sum = ReduceFloats(k_, parts_, reduced, Reduction::kSum, false, shape_);
    StridedCopy::Transposing(shape_, k_.attr<Dims>(kResultOrders[which_])).Run(sum, k_.output(which_), k_.pool());
  }

 private:
  KernelContext& k_;
  Result which_;
  Shape shape_;
  Tensor parts_;
  std::optional<Matrices> places_;
};

void Differentiate(KernelContext& k, const GradientShapes& shapes) {
  const Dims& scores = shapes.scores.dims();
  if (shapes.scores.size().Is(0)) {
    for (const Result i : {kOfQ, kOfK, kOfV}) FillZeros(k.output(i));
    return;
  }
  const AttentionProblem problem = ProblemOf(k, scores);
  const Matrices of_result = InputOf(k, scores, k.num_inputs() - 1, "gradient_order");
  const auto gradient = [&](Result i) { return Gradient(k, i, scores, shapes.results[i].ToShape()); };
  const Gradient dq = gradient(kOfQ), dk = gradient(kOfK), dv = gradient(kOfV);
  Slice::ForEach(k, problem, [&](const Slice& slice) {
    Tensor weights = slice.Product(problem.depth, problem.q, problem.k);
    Tensor of_scores = slice.Product(problem.width, of_result, problem.v.Transposed());
    Task task(slice.scores(), 1);
    const Task::Value softmax = task.Softmax(slice.Apply(task, problem.before, task.Load(weights), false));
    const Task::Value of_softmax = slice.Apply(task, problem.after, task.Load(of_scores), true);
    const Task::Value mean = task.Reduce(Op::kAdd, task.Apply(Op::kMul, of_softmax, softmax));
    const Task::Value of_logits = task.Apply(Op::kMul, task.Apply(Op::kSub, of_softmax, mean), softmax);
    task.Store(slice.Apply(task, problem.before, of_logits, true), of_scores);
    task.Store(slice.Apply(task, problem.after, softmax, true), weights);
    slice.Run(task);
    dq.Set(slice, Slice::Dense(of_scores), problem.k.Transposed());
    dk.Set(slice, Slice::Dense(of_scores).Transposed(), problem.q);
    dv.Set(slice, Slice::Dense(weights).Transposed(), of_result);
  });
  for (const Gradient* each : {&dq, &dk, &dv}) each->Finish();
}

}  // namespace

void AddAttentionKernels(KernelTable& table) {
  table.Add("_Attention", [](PrepareContext& p) -> Kernel::Run {
    return [scores = FullScores(p).dims()](KernelContext& k) { Attend(k, scores); };
  });
  table.Add("_AttentionGrad", [](PrepareContext& p) -> Kernel::Run {
    const auto shape_of = [&](int i) -> PartialShape { return p.input_shape(i); };
    return [shapes = GradientShapes(p.attrs(), shape_of)](KernelContext& k) { Differentiate(k, shapes); };
  });
}

}  // namespace sluice::internal::gpu
