// _AttentionGrad: the gradients of Q, K and V, from that of the result. It computes the scores again, a few rows at a
// time, so a training step holds none. See ops/fused/scores.h.
//
// The last inputs are V and the result's gradient, [rows, width]. The outputs are [rows, depth], [keys, depth] and
// [keys, width]. The scores' gradient is summed to the shape that they had after `summed_to` operands, unless that is
// -1.
#include <algorithm>

#include "kernels/gemm/gemm.h"
#include "kernels/scratch.h"
#include "ops/fused/fused.h"
#include "ops/fused/scores.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void GradientShape(ShapeContext& c) {
  const GradientShapes shapes(c.attrs(), [&](int i) { return c.input(i); });
  for (const Result i : {kOfQ, kOfK, kOfV})
    c.set_output(i, AsResult(shapes.results[i], c.attr<Dims>(kResultOrders[i])));
}

class AttentionGradient {
 public:
  AttentionGradient(PrepareContext& p, const GradientShapes& shapes)
      : scores_(p, shapes.scores.ToShape()),
        v_input_(p.num_inputs() - 2),
        v_(Matrices::OfInput(scores_.batch(), p.input_shape(v_input_), p.attr<Dims>("v_order"))),
        gradient_(Matrices::OfInput(scores_.batch(), p.input_shape(v_input_ + 1), p.attr<Dims>("gradient_order"))),
        width_(shapes.results[kOfV].dim(-1).value()) {
    const int64_t floats[] = {scores_.rows() * scores_.depth(), scores_.keys() * scores_.depth(),
                              scores_.keys() * width_};
    for (const Result i : {kOfQ, kOfK, kOfV}) {
      results_[i] = Matrices::OfResult(scores_.batch(), p.output_shape(i), p.attr<Dims>(kResultOrders[i]));
      sums_ |= p.output_shape(i).size() != scores_.batch().size() * floats[i];
    }
  }

  void Run(KernelContext& k) const {
    Outputs outputs = {};
    for (const Result i : {kOfQ, kOfK, kOfV}) {
      if (!k.needs_output(i)) continue;
      outputs[i] = k.output(i).mutable_values<float>().data();
      if (sums_) std::fill_n(outputs[i], k.output(i).size(), 0.0F);
    }
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) RunItem(k, item, outputs);
    };
    if (sums_) return run(0, scores_.batch().size());  // Items would add to the same elements.
    const int64_t cycles = scores_.rows() * scores_.keys() * (3 * scores_.depth() + 2 * width_ + 64) / 16;
    k.pool().ParallelFor(scores_.batch().size(), cycles, run);
  }

 private:
  using Outputs = std::array<float*, 3>;

  void RunItem(KernelContext& k, int64_t item, const Outputs& outputs) const {
    const int64_t keys = scores_.keys(), depth = scores_.depth();
    const MatrixView keys_by_row = scores_.K(k, item).Transposed();
    const MatrixView v_by_column = v_.View(k.input(v_input_), item, {0, keys}, width_).Transposed();
    const Scratch packed_k(PackedSize(depth, keys)), packed_keys(PackedSize(keys, depth)),
        packed_v(PackedSize(width_, keys));
    PackMatrix(scores_.K(k, item), packed_k.data());
    PackMatrix(keys_by_row, packed_keys.data());
    PackMatrix(v_by_column, packed_v.data());
    const Scratch first(scores_.block_floats()), second(scores_.block_floats());
    const Scratch dq(Scores::kMostRows * depth), dk(keys * depth), dv(keys * width_);

    for (int64_t index = 0; index < scores_.blocks(); ++index) {
      const Scores::Block softmax = scores_.BlockAt(item, index, first.data());
      const Scores::Block work = scores_.BlockAt(item, index, second.data());
      const int64_t rows = work.rows.size();
      const auto add_transposed = [&](const Scores::Block& a, const MatrixView& b, float* sum) {
        Gemm({.a = ViewOf(a.values).Transposed(),
              .b = b,
              .c = sum,
              .c_rows = {keys, b.cols.size()},
              .epilogue = {.addend = index > 0 ? sum : nullptr}});
      };
      float totals[Scores::kMostRows];
      scores_.Exponentiate(k, packed_k.data(), softmax, totals);
      DivideRows(softmax.values, totals);
      const MatrixView gradient = gradient_.View(k.input(v_input_ + 1), item, work.rows, width_);
      if (outputs[kOfV] && scores_.has_later_steps()) {
        std::copy_n(first.data(), scores_.block_floats(), second.data());
        scores_.ApplyLaterSteps(k, work);
      }
      if (outputs[kOfV]) add_transposed(scores_.has_later_steps() ? work : softmax, gradient, dv.data());

      Gemm({.a = gradient,
            .b = v_by_column,
            .packed_b = packed_v.data(),
            .c = second.data(),
            .c_rows = {rows, work.values.stride}});
      scores_.ApplyLaterSteps(k, work);
      SoftmaxGradientRows(work.values, softmax.values.data);
      scores_.UndoEarlierSteps(k, work);
      if (outputs[kOfK]) add_transposed(work, scores_.Q(k, work), dk.data());
      if (!outputs[kOfQ]) continue;
      Gemm({.a = ViewOf(work.values),
            .b = keys_by_row,
            .packed_b = packed_keys.data(),
            .c = dq.data(),
            .c_rows = {rows, depth}});
      Deliver(dq.data(), item, work.rows, depth, results_[kOfQ], outputs[kOfQ]);
    }
    if (outputs[kOfK]) Deliver(dk.data(), item, {0, keys}, depth, results_[kOfK], outputs[kOfK]);
    if (outputs[kOfV]) Deliver(dv.data(), item, {0, keys}, width_, results_[kOfV], outputs[kOfV]);
  }

  void Deliver(const float* from, int64_t item, Range rows, int64_t cols, const Matrices& places, float* output) const {
    const int64_t step = places.col_stride();
    float* to = output + places.Offset(item, rows.begin);
    for (int64_t row = 0; row < rows.size(); ++row, from += cols, to += places.row_stride()) {
      if (!sums_ && step == 1) {
        std::copy_n(from, cols, to);
      } else {
        for (int64_t j = 0; j < cols; ++j) to[j * step] = sums_ ? to[j * step] + from[j] : from[j];
      }
    }
  }

  Scores scores_;
  int v_input_;
  Matrices v_, gradient_, results_[3];
  int64_t width_;
  bool sums_ = false;  // Whether an output was broadcast.
};

Kernel::Run PrepareGradient(PrepareContext& p) {
  const GradientShapes shapes(p.attrs(), [&](int i) -> PartialShape { return p.input_shape(i); });
  if (!shapes.scores.size().Is(0)) {
    return [gradient = AttentionGradient(p, shapes)](KernelContext& k) { gradient.Run(k); };
  }
  return [](KernelContext& k) {
    for (const Result i : {kOfQ, kOfK, kOfV}) std::ranges::fill(k.output(i).mutable_values<float>(), 0.0F);
  };
}

// Without those that compute the scores again.
double GradientWork(const KernelContext& k) {
  const GradientShapes shapes(k.attrs(), [&](int i) -> PartialShape { return k.input(i).shape(); });
  const int64_t lengths = shapes.results[kOfQ].dim(-1).value() + shapes.results[kOfV].dim(-1).value();
  return 2 * static_cast<double>(shapes.scores.size().value()) * static_cast<double>(lengths);
}

}  // namespace

void RegisterAttentionGradient(OpRegistry& registry) {
  DefineOnScores(registry, "_AttentionGrad")
      .Is(Trait::kGradient)
      .Input("v: float")
      .Input("gradient: float")
      .Output("dq: float")
      .Output("dk: float")
      .Output("dv: float")
      .Attr("summed_to: int >= -1")
      .Attr("v_order: list(int) >= 3")
      .Attr("gradient_order: list(int) >= 3")
      .Attr("dq_order: list(int) >= 3")
      .Attr("dk_order: list(int) >= 3")
      .Attr("dv_order: list(int) >= 3")
      .Shape(GradientShape)
      .MultiplyAdds(GradientWork)
      .Cpu(PrepareGradient);
}

}  // namespace sluice::internal
