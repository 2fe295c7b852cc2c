// _Attention: softmax(scale * Q K + mask) V for each of a batch of matrices, a few rows at a time, so that the scores
// never leave the cache. Where one of the inputs `visible` is false, the score is replaced by its entry in `hidden`.
//
// Each operand comes with an order, as for Transpose, in which its axes are those of the formula: the batch's, and then
// [rows, depth] for Q, [depth, keys] for K, and [keys, width] for V. So heads are read where they lie. The output is
// the result transposed by its own order, which leaves the last axis last.
#include <algorithm>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/gemm_kernels.h"
#include "kernels/scratch.h"
#include "kernels/vector/softmax_rows.h"
#include "ops/fused/fused.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

enum Part : uint8_t { kQ, kK, kV, kMask };
constexpr std::string_view kOrders[] = {"q_order", "k_order", "v_order"};

Dims Permuted(const Dims& dims, const Dims& order) {
  Dims permuted;
  for (const int64_t axis : order) permuted.push_back(dims[axis]);
  return permuted;
}

const Dims& CheckedOrder(const ShapeContext& c, std::string_view name, int rank) {
  const Dims& order = c.attr<Dims>(name);
  for (int axis = 0; axis < rank; ++axis) {
    if (order.size() != rank || !std::ranges::count(order, axis)) throw InvalidArgument(name, " is no permutation");
  }
  return order;
}

PartialShape ProductShape(const ShapeContext& c, const PartialShape& a, const PartialShape& b) {
  if (!a.dim(-1).CouldBe(b.dim(-2))) {
    throw InvalidArgument("can't multiply ", a, " by ", b, ": the inner dimensions must be equal");
  }
  const auto batch = c.attr<bool>("broadcasts") ? ShapeContext::Broadcast(a.Slice(0, -2), b.Slice(0, -2))
                                                : ShapeContext::Merge(a.Slice(0, -2), b.Slice(0, -2));
  return batch.Concat({a.dim(-2), b.dim(-1)});
}

void AttentionShape(ShapeContext& c) {
  const int rank = c.attr<Dims>("order").size();
  const Dims& order = CheckedOrder(c, "order", rank);
  if (order.back() != rank - 1) throw InvalidArgument("the last axis must stay last");
  const auto operand = [&](Part i) -> PartialShape {
    return Permuted(c.InputOfRank(i, rank).dims(), CheckedOrder(c, kOrders[i], rank));
  };
  PartialShape scores = ProductShape(c, operand(kQ), operand(kK));
  if (c.attr<int64_t>("masks") > 1 ||
      std::ssize(c.attr<std::vector<float>>("hidden")) != c.attr<int64_t>("selections")) {
    throw InvalidArgument("it takes at most one mask, and a hidden score for each selection");
  }
  for (int i = kMask; i < c.num_inputs(); ++i) scores = c.WithRank(c.Broadcast(scores, c.input(i)), rank);
  c.set_output(0, Permuted(ProductShape(c, scores, operand(kV)).dims(), order));
}

class Attention {
 public:
  explicit Attention(PrepareContext& p)
      : scale_(p.attr<float>("scale")),
        hidden_(p.attr<std::vector<float>>("hidden")),
        has_mask_(p.attr<int64_t>("masks") > 0),
        result_(p.num_inputs()),
        strides_(result_ + 1) {
    const Dims& order = p.attr<Dims>("order");
    const int rank = order.size();
    for (int i = 0; i < p.num_inputs(); ++i) {
      Dims dims = p.input_shape(i).dims();
      while (dims.size() < rank) dims.insert(0, 1);
      Dims strides = Shape(dims).strides();
      for (int axis = 0; axis < rank; ++axis) strides[axis] *= dims[axis] != 1;  // It may be broadcast.
      strides_[i] = i >= kMask ? strides : Permuted(strides, p.attr<Dims>(kOrders[i]));
    }
    const Shape& output = p.output_shape(0);
    Dims sizes(rank);
    strides_[result_].resize(rank);
    for (int axis = 0; axis < rank; ++axis) {
      sizes[order[axis]] = output.dim(axis);
      strides_[result_][order[axis]] = output.strides()[axis];
    }
    batch_ = Dims(std::span(sizes).first(rank - 2));
    rows_ = sizes[rank - 2];
    width_ = sizes.back();
    depth_ = p.input_shape(kQ).dim(static_cast<int>(p.attr<Dims>(kOrders[kQ]).back()));
    keys_ = p.input_shape(kV).dim(static_cast<int>(p.attr<Dims>(kOrders[kV])[rank - 2]));
    stride_ = RoundUp(keys_, kLineFloats);
    const int64_t most = std::clamp<int64_t>(kScoreFloats / std::max<int64_t>(stride_, 1) / 12 * 12, 12, kMostRows);
    blocks_ = CeilDiv(rows_, most);
    block_rows_ = std::min(most, RoundUp(CeilDiv(rows_, blocks_), 2));
    blocks_ = CeilDiv(rows_, block_rows_);
  }

  void Run(KernelContext& k) const {
    const std::span<float> output = k.output(0).mutable_values<float>();
    if (keys_ == 0) return void(std::ranges::fill(output, 0.0F));
    const int64_t cycles = block_rows_ * stride_ * (depth_ + width_ + 32) / 16;
    k.pool().ParallelFor(batch_.size() * blocks_, cycles, [&](int64_t begin, int64_t end) {
      const int64_t k_floats = RoundUp(PackedSize(depth_, keys_), kLineFloats);
      const Scratch packed(k_floats + PackedSize(keys_, width_)), scores(block_rows_ * stride_);
      float *packed_k = packed.data(), *packed_v = packed_k + k_floats;
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t item = unit / blocks_, row = unit % blocks_ * block_rows_;
        const auto matrix = [&](Part i, int64_t first_row, int64_t rows, int64_t cols) -> MatrixView {
          return {k.input(i).values<float>().data() + Offset(i, item, first_row),
                  {rows, RowStride(i)},
                  {cols, strides_[i].back()}};
        };
        const int64_t rows = std::min(block_rows_, rows_ - row);
        const Product weighing{.a = matrix(kQ, row, rows, depth_),
                               .b = matrix(kK, 0, depth_, keys_),
                               .packed_b = packed_k,
                               .c = scores.data(),
                               .c_rows = {rows, stride_}};
        const Product mixing{.a = {scores.data(), {rows, stride_}, {keys_, 1}},
                             .b = matrix(kV, 0, keys_, width_),
                             .packed_b = packed_v,
                             .c = output.data() + Offset(result_, item, row),
                             .c_rows = {rows, RowStride(result_)}};
        if (unit == begin || row == 0) {
          PackMatrix(weighing.b, packed_k);
          PackMatrix(mixing.b, packed_v);
        }
        Gemm(weighing);
        MatrixView mask = has_mask_ ? matrix(kMask, row, rows, keys_) : MatrixView();
        const FloatRows block{scores.data(), rows, keys_, stride_};
        float scale = scale_, totals[kMostRows];
        for (int n = 0; n < std::ssize(hidden_); ++n) {
          const int i = kMask + has_mask_ + n;
          const BoolRows visible{k.input(i).values<bool>().data() + Offset(i, item, row), RowStride(i),
                                 strides_[i].back()};
          HideScores(block, std::exchange(scale, 1), std::exchange(mask, {}), visible, hidden_[n]);
        }
        ExponentiateRows(block, scale, mask, totals);
        Gemm(mixing);
        DivideRows({mixing.c, rows, width_, RowStride(result_)}, totals);
      }
    });
  }

 private:
  static constexpr int64_t kScoreFloats = 1 << 13, kMostRows = 48;

  int64_t RowStride(int i) const { return strides_[i][batch_.rank()]; }
  int64_t Offset(int i, int64_t item, int64_t row) const {
    int64_t offset = row * RowStride(i);
    for (int axis = batch_.rank() - 1; axis >= 0; item /= batch_.dim(axis--)) {
      offset += item % batch_.dim(axis) * strides_[i][axis];
    }
    return offset;
  }

  float scale_;
  std::vector<float> hidden_;
  bool has_mask_;
  int result_;                 // Its place in `strides_`, after the inputs.
  std::vector<Dims> strides_;  // Along the axes of the formula.
  Shape batch_;
  int64_t rows_, depth_, keys_, width_;
  int64_t stride_, blocks_, block_rows_;  // Of the scores.
};

Kernel::Run PrepareAttention(PrepareContext& p) {
  if (p.output_shape(0).size() == 0) return [](KernelContext& k) { k.output(0); };
  return Prepared<Attention>(p);
}

}  // namespace

void RegisterAttention(OpRegistry& registry) {
  registry.Define("_Attention")
      .Is(Trait::kPlanOnly)
      .Input("q: float")
      .Input("k: float")
      .Input("v: float")
      .Input("mask: masks * float")
      .Input("visible: selections * bool")
      .Output("output: float")
      .Attr("masks: int >= 0")
      .Attr("selections: int >= 0")
      .Attr("hidden: list(float)")
      .Attr("scale: float")
      .Attr("broadcasts: bool")
      .Attr("q_order: list(int)")
      .Attr("k_order: list(int)")
      .Attr("v_order: list(int)")
      .Attr("order: list(int) >= 3")
      .Shape(AttentionShape)
      .Cpu(PrepareAttention);
}

}  // namespace sluice::internal
