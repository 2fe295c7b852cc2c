// What _Attention, its gradient and _ScoresShape share: the scores Q K of each of a batch of matrices, and their steps.
//
// The inputs begin with Q, K and the steps' operands. Each matrix comes with an order, as for Transpose, in which its
// axes are those of the formula: the batch's, and then [rows, depth] for Q, [depth, keys] for K, and [keys, width] for
// V. So heads are read where they lie. A result is the formula's, transposed by its own order.
#pragma once

#include <vector>

#include "kernels/vector/softmax_rows.h"
#include "ops/fused/score_steps.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

inline constexpr int kQ = 0, kK = 1, kFirstOperand = 2;

// Defines an op with those inputs, and their attributes.
OpBuilder DefineOnScores(OpRegistry& registry, std::string_view op);

// These throw kInvalidArgument for shapes that don't fit.
// The shape of a matrix in the formula's order, and the reverse for a result.
PartialShape InFormulaOrder(const PartialShape& shape, const Dims& order);
PartialShape AsResult(const PartialShape& shape, const Dims& order);
PartialShape ProductShape(const Attrs& attrs, const PartialShape& a, const PartialShape& b);
// Of the scores, once they have met the first `operands` operands.
PartialShape ScoresShape(const Attrs& attrs, FunctionRef<PartialShape(int input)> shape_of, int operands);

int OperandCount(const Attrs& attrs);

// Of the scores of an _Attention: [batch..., rows, keys].
Shape FullScores(PrepareContext& p);

enum Result : uint8_t { kOfQ, kOfK, kOfV };
inline constexpr std::string_view kResultOrders[] = {"dq_order", "dk_order", "dv_order"};

// Those of an _AttentionGrad, all along the axes of the formula.
struct GradientShapes {
  GradientShapes(const Attrs& attrs, FunctionRef<PartialShape(int input)> shape_of);

  PartialShape scores, results[3];
};

// Where the matrices of a tensor lie. An axis of size 1 is broadcast.
class Matrices {
 public:
  Matrices() = default;
  // `dims` and `strides` are along the axes of the formula.
  Matrices(const Shape& batch, const Dims& dims, const Dims& strides);
  static Matrices OfInput(const Shape& batch, const Shape& shape, const Dims& order);
  static Matrices OfResult(const Shape& batch, const Shape& shape, const Dims& order);

  const Dims& strides() const { return strides_; }
  int64_t row_stride() const { return strides_[batch_.rank()]; }
  int64_t col_stride() const { return strides_.back(); }
  int64_t Offset(int64_t item, int64_t row) const;
  MatrixView View(const Tensor& tensor, int64_t item, Range rows, int64_t cols) const;

 private:
  Shape batch_;
  Dims strides_;
};

// Computes the scores, a block of rows at a time.
class Scores {
 public:
  static constexpr int64_t kMostRows = 48;

  // Some rows of one matrix of scores.
  struct Block {
    int64_t item;
    Range rows;
    FloatRows values;
  };

  // `shape` is [batch..., rows, keys], as broadcast by all the op's inputs.
  Scores(PrepareContext& p, const Shape& shape);

  const Shape& batch() const { return batch_; }
  int64_t rows() const { return rows_; }
  int64_t depth() const { return depth_; }
  int64_t keys() const { return keys_; }
  int64_t blocks() const { return CeilDiv(rows_, block_rows_); }
  int64_t block_floats() const { return block_rows_ * stride_; }
  bool has_later_steps() const { return steps_.back().kind != ScoreStep::kSoftmax; }

  Block BlockAt(int64_t item, int64_t index, float* memory) const;
  MatrixView Q(KernelContext& k, const Block& block) const {
    return q_.View(k.input(kQ), block.item, block.rows, depth_);
  }
  MatrixView K(KernelContext& k, int64_t item) const { return k_.View(k.input(kK), item, {0, depth_}, keys_); }

  // Goes as far as the softmax, but leaves each row to be divided by its entry in `totals`.
  void Exponentiate(KernelContext& k, const float* packed_k, const Block& block, float* totals) const;
  // Applies the steps after the softmax. They are their own gradients.
  void ApplyLaterSteps(KernelContext& k, const Block& block) const;
  // Takes a gradient back through the steps before the softmax.
  void UndoEarlierSteps(KernelContext& k, const Block& block) const;

 private:
  struct Step {
    ScoreStep kind;
    float number;
    int input = -1;
    Matrices operand;
  };

  enum class Pass : uint8_t { kValues, kGradients };
  // Returns what is left to do, which the next pass over the block can do on its way.
  Rescaling Apply(KernelContext& k, std::span<const Step> steps, Pass pass, const Block& block) const;

  Shape batch_;
  int64_t rows_, depth_, keys_, stride_, block_rows_;
  Matrices q_, k_;
  std::vector<Step> steps_;
  size_t softmax_ = 0;  // Its place among those.
};

inline MatrixView ViewOf(const FloatRows& x) { return {x.data, {x.rows, x.stride}, {x.cols, 1}}; }

}  // namespace sluice::internal
