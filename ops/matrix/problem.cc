#include "ops/matrix/problem.h"

#include "ops/common/operands.h"
#include "ops/families.h"

namespace sluice::internal {
namespace {

// The item of `tensor`, whose first `batch_rank` axes broadcast to `batch`, that goes with item `index` of that.
Problem::Operand ItemOf(Tensor& tensor, int batch_rank, const Shape& batch, int64_t index) {
  const int item_rank = tensor.rank() - batch_rank;
  if (item_rank < 0 || tensor.shape().size(0, batch_rank) == 0) return {nullptr, 0, 0};  // A result that is left out.
  const int64_t rows = item_rank > 1 ? tensor.dim(-2) : 1, cols = item_rank > 0 ? tensor.dim(-1) : 1;
  int64_t offset = 0, stride = rows * cols;
  if (tensor.shape().size(0, batch_rank) == batch.size()) return {MutableAt(tensor, index * stride), rows, cols};
  for (int back = 1; back <= batch_rank; ++back) {
    offset += index % batch.dim(-back) % tensor.dim(batch_rank - back) * stride;
    index /= batch.dim(-back);
    stride *= tensor.dim(batch_rank - back);
  }
  return {MutableAt(tensor, offset), rows, cols};
}

}  // namespace

void SolveEach(KernelContext& k, const Solvers& solvers) {
  const DType wide = solvers.doubles ? DenseType(k.input(0).dtype()) : DType::kComplex128;
  Solvers::Solver solve = wide == DType::kFloat ? solvers.floats : solvers.doubles;
  if (IsComplex(wide)) solve = solvers.complex;
  std::vector<Tensor> inputs, outputs;
  PartialShape broadcast;
  for (int i = 0; i < k.num_inputs() && k.input(i).rank() >= 2; ++i) {
    inputs.push_back(Converted(k, k.input(i), wide));
    broadcast = ShapeContext::Broadcast(broadcast, PartialShape(k.input(i).shape()).Slice(0, -2));
  }
  const Shape batch = broadcast.ToShape();
  bool empty = true;
  for (int i = 0; i < k.num_outputs(); ++i)
    empty &= outputs.emplace_back(k.Allocate(wide, k.output_shape(i))).size() == 0;

  const int64_t side = std::min<int64_t>(std::max(inputs[0].dim(-2), inputs[0].dim(-1)), 1000);
  k.pool().ParallelFor(empty ? 0 : batch.size(), 500 + side * side * side, [&](int64_t begin, int64_t end) {
    const DenseThreads threads(k.pool());
    std::vector<Problem::Operand> operands(inputs.size()), results(outputs.size());
    for (int64_t item = begin; item < end; ++item) {
      for (size_t i = 0; i < inputs.size(); ++i) operands[i] = ItemOf(inputs[i], inputs[i].rank() - 2, batch, item);
      for (size_t i = 0; i < outputs.size(); ++i) results[i] = ItemOf(outputs[i], batch.rank(), batch, item);
      solve({k, operands, results});
    }
  });
  for (int i = 0; i < k.num_outputs(); ++i) k.set_output(i, Converted(k, outputs[i], k.output_type(i)));
}

PartialShape SquareInput(ShapeContext& c, int i) {
  const PartialShape x = c.WithRankAtLeast(c.input(i), 2);
  if (!x.dim(-2).CouldBe(x.dim(-1))) throw InvalidArgument("the matrices must be square, but have shape ", x);
  const Dim side = c.Merge(x.dim(-2), x.dim(-1));
  return x.WithDim(-2, side).WithDim(-1, side);
}

void SquareShape(ShapeContext& c) { c.set_output(0, SquareInput(c, 0)); }

void RegisterMatrixOps(OpRegistry& registry) {
  RegisterFactorOps(registry);
  RegisterSchurOps(registry);
  RegisterSolveOps(registry);
  RegisterTridiagonalOps(registry);
}

}  // namespace sluice::internal
