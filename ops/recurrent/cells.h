// What the fused recurrent cells share. They compute in float32, on matrices with a row for each sequence.
#pragma once

#include "kernels/gemm/gemm.h"
#include "ops/math/loops.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

// Element-wise arithmetic on [batch, units] matrices, which may be columns of wider ones. Results are contiguous.
class Cells {
 public:
  using Source = LoopArgs::Source;

  Cells(int64_t batch, int64_t units) : batch(batch), units(units) {}

  Source Of(const float* matrix) const { return {matrix, 1, units}; }
  // One of the `count` gates that lie side by side in `gates`.
  Source Gate(const float* gates, int index, int count) const { return {gates + index * units, 1, count * units}; }
  static Source EachRow(const float* row) { return {row, 1, 0}; }
  static Source Everywhere(const float& number) { return {&number, 0, 0}; }

  Source Add(float* out, Source x, Source y) const { return Apply(add_, out, x, y); }
  Source Sub(float* out, Source x, Source y) const { return Apply(sub_, out, x, y); }
  Source Mul(float* out, Source x, Source y) const { return Apply(mul_, out, x, y); }
  Source Sigmoid(float* out, Source x) const { return Apply(sigmoid_, out, x); }
  Source Tanh(float* out, Source x) const { return Apply(tanh_, out, x); }
  Source Clip(float* out, Source x, Source low, Source high) const { return Apply(clip_, out, x, low, high); }

  int64_t batch, units;

 private:
  static ElementFunction Function(std::string_view op) { return ElementFunction::Of(op, DType::kFloat); }

  Source Apply(const ElementFunction& f, float* out, Source x, Source y = {}, Source z = {}) const {
    LoopArgs args{.in = {x, y, z}, .out = out, .count = units, .rows = batch};
    f(args);
    return Of(out);
  }

  ElementFunction add_ = Function("Add"), sub_ = Function("Sub"), mul_ = Function("Mul"),
                  sigmoid_ = Function("Sigmoid"), tanh_ = Function("Tanh"), clip_ = Function("ClipByValue");
};

inline const float* Floats(const Tensor& tensor) { return tensor.values<float>().data(); }
inline float* MutableFloats(Tensor& tensor) { return tensor.mutable_values<float>().data(); }

// A matrix, or the matrices of a sequence one below another.
MatrixView Stacked(const Tensor& tensor);
// Writes `epilogue(a b)` to `c`, whose rows are contiguous.
void Multiply(KernelContext& k, const MatrixView& a, const MatrixView& b, float* c, const Epilogue& epilogue = {});
// Input `weights`, a matrix, packed for Affine. Null if it changes too often to repay that.
const float* PackedAffineWeights(PrepareContext& p, int weights);
// [x, h] w + b. `packed_w` may be null.
Tensor Affine(KernelContext& k, const Tensor& x, const Tensor& h, const Tensor& w, const float* packed_w,
              const Tensor& b);

// Throws kInvalidArgument unless each of `inputs` could have `shape`.
void ExpectShape(const ShapeContext& c, std::initializer_list<int> inputs, const PartialShape& shape);

void RegisterGruOps(OpRegistry& registry);
void RegisterLstmOps(OpRegistry& registry);

}  // namespace sluice::internal
