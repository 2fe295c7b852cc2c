// _Attention: softmax(Q K) V, with masks, a few rows at a time, so that the scores never leave the cache. See
// ops/fused/scores.h. V is the last input, and the result's order leaves the last axis last.
#include <algorithm>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"
#include "ops/fused/fused.h"
#include "ops/fused/scores.h"

namespace sluice::internal {
namespace {

void AttentionShape(ShapeContext& c) {
  const Dims& order = c.attr<Dims>("order");
  if (order.back() != order.size() - 1) throw InvalidArgument("the last axis must stay last");
  const PartialShape scores = ScoresShape(c.attrs(), [&](int i) { return c.input(i); }, OperandCount(c.attrs()));
  const PartialShape v = InFormulaOrder(c.input(c.num_inputs() - 1), c.attr<Dims>("v_order"));
  c.set_output(0, AsResult(ProductShape(c.attrs(), scores, v), order));
}

int64_t KeysOf(const Attrs& attrs, const Shape& v) {
  const Dims& order = attrs.Get<Dims>("v_order");
  return v.dim(static_cast<int>(order[order.size() - 2]));
}

class Attention {
 public:
  explicit Attention(PrepareContext& p)
      : scores_(p, FullScores(p)),
        v_(Matrices::OfInput(scores_.batch(), p.input_shape(p.num_inputs() - 1), p.attr<Dims>("v_order"))),
        result_(Matrices::OfResult(scores_.batch(), p.output_shape(0), p.attr<Dims>("order"))),
        width_(p.output_shape(0).dim(-1)) {}

  void Run(KernelContext& k) const {
    float* const output = k.output(0).mutable_values<float>().data();
    const int64_t blocks = scores_.blocks(), keys = scores_.keys();
    const int64_t cycles = scores_.block_floats() * (scores_.depth() + width_ + 32) / 16;
    k.pool().ParallelFor(scores_.batch().size() * blocks, cycles, [&](int64_t begin, int64_t end) {
      const Scratch packed_k(PackedSize(scores_.depth(), keys)), packed_v(PackedSize(keys, width_));
      const Scratch memory(scores_.block_floats());
      for (int64_t unit = begin; unit < end; ++unit) {
        const Scores::Block block = scores_.BlockAt(unit / blocks, unit % blocks, memory.data());
        const Product mixing{.a = ViewOf(block.values),
                             .b = v_.View(k.input(k.num_inputs() - 1), block.item, {0, keys}, width_),
                             .packed_b = packed_v.data(),
                             .c = output + result_.Offset(block.item, block.rows.begin),
                             .c_rows = {block.rows.size(), result_.row_stride()}};
        if (unit == begin || block.rows.begin == 0) {
          PackMatrix(scores_.K(k, block.item), packed_k.data());
          PackMatrix(mixing.b, packed_v.data());
        }
        Mix(k, packed_k.data(), block, mixing);
      }
    });
  }

 private:
  void Mix(KernelContext& k, const float* packed_k, const Scores::Block& block, const Product& mixing) const {
    float totals[Scores::kMostRows];
    scores_.Exponentiate(k, packed_k, block, totals);
    if (scores_.has_later_steps()) {  // They may hide a row whose total is NaN.
      DivideRows(block.values, totals);
      scores_.ApplyLaterSteps(k, block);
      return Gemm(mixing);
    }
    Gemm(mixing);
    DivideRows({mixing.c, block.rows.size(), width_, result_.row_stride()}, totals);
  }

  Scores scores_;
  Matrices v_, result_;
  int64_t width_;
};

Kernel::Run PrepareAttention(PrepareContext& p) {
  if (p.output_shape(0).size() > 0 && FullScores(p).size() > 0) return Prepared<Attention>(p);
  return [](KernelContext& k) { std::ranges::fill(k.output(0).mutable_values<float>(), 0.0F); };
}

double AttentionWork(const KernelContext& k) {
  const Shape& result = k.output_shape(0);
  const int64_t depth = k.input(kQ).dim(static_cast<int>(k.attr<Dims>("q_order").back()));
  const int64_t keys = KeysOf(k.attrs(), k.input(k.num_inputs() - 1).shape());
  return static_cast<double>(result.size(0, result.rank() - 1)) * static_cast<double>(keys * (depth + result.dim(-1)));
}

}  // namespace

void RegisterAttention(OpRegistry& registry) {
  DefineOnScores(registry, "_Attention")
      .Input("v: float")
      .Output("output: float")
      .Attr("v_order: list(int) >= 3")
      .Attr("order: list(int) >= 3")
      .Shape(AttentionShape)
      .MultiplyAdds(AttentionWork)
      .Cpu(PrepareAttention);
}

}  // namespace sluice::internal
