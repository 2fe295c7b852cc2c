#include "ops/recurrent/cells.h"

#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/linalg/packed_weights.h"

namespace sluice::internal {

MatrixView Stacked(const Tensor& tensor) {
  return MatrixView::RowMajor(Floats(tensor), tensor.shape().size(0, tensor.rank() - 1), tensor.dim(-1));
}

void Multiply(KernelContext& k, const MatrixView& a, const MatrixView& b, float* c, const Epilogue& epilogue) {
  if (a.rows.size() == 0 || b.cols.size() == 0) return;
  Gemm({.a = a, .b = b, .c = c, .c_rows = {a.rows.size(), b.cols.size()}, .epilogue = epilogue}, k.pool());
}

const float* PackedAffineWeights(PrepareContext& p, int weights) {
  const Shape& shape = p.input_shape(weights);
  if (shape.size() == 0) return nullptr;
  return PackedMatrix(p, weights, MatrixView::RowMajor(nullptr, shape.dim(0), shape.dim(1)));
}

Tensor Affine(KernelContext& k, const Tensor& x, const Tensor& h, const Tensor& w, const float* packed_w,
              const Tensor& b) {
  const int64_t batch = x.dim(0), depth = w.dim(0);
  Tensor joined = k.Allocate(DType::kFloat, {batch, depth}), sums = k.Allocate(DType::kFloat, {batch, w.dim(1)});
  if (sums.size() == 0) return sums;
  CopyMatrix(DType::kFloat, x.data(), x.dim(1), joined.mutable_data(), depth, batch, x.dim(1));
  CopyMatrix(DType::kFloat, h.data(), h.dim(1), MutableAt(joined, x.dim(1)), depth, batch, h.dim(1));
  Gemm({.a = Stacked(joined),
        .b = Stacked(w),
        .packed_b = packed_w,
        .c = MutableFloats(sums),
        .c_rows = {batch, w.dim(1)},
        .epilogue = {.bias = Floats(b)}},
       k.pool());
  return sums;
}

void ExpectShape(const ShapeContext& c, std::initializer_list<int> inputs, const PartialShape& shape) {
  for (const int i : inputs) {
    if (!c.InputOfRank(i, shape.rank()).CouldBe(shape)) {
      throw InvalidArgument("input ", i, " must have shape ", shape, ", but has ", c.input(i));
    }
  }
}

void RegisterRecurrentOps(OpRegistry& registry) {
  RegisterGruOps(registry);
  RegisterLstmOps(registry);
}

}  // namespace sluice::internal
