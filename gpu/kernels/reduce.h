// Reductions along any axes, of what a kernel's own function gives.
#pragma once

#include "gpu/launch/launch.h"
#include "gpu/launch/walk.h"
#include "ops/math/reduce.h"

namespace sluice::internal::gpu {

// As PlanPasses, but in pieces that are many enough for a GPU's threads. There is at least one.
std::vector<ReducePass> PlanGpuPasses(const Shape& shape, const Dims& reduced);

// Neighbouring threads read neighbouring elements: along a long row together, and otherwise each down its own column.
template <typename Step, typename T, typename Load>
void RunPass(Gpu& gpu, ReducePass pass, T identity, T divisor, Load load, T* y) {
  const Divider pieces(pass.pieces()), inner(pass.inner);
  if (pass.inner == 1 && pass.piece >= 32) {
    ReduceRows<Step>(
        gpu, pass.outer * pass.pieces(), pass.piece, identity,
        SLUICE_KERNEL(int64_t row, int64_t i) {
          const int64_t at = row % pieces * pass.piece + i;
          return at < pass.length ? load(row / pieces * pass.length + at) : identity;
        },
        SLUICE_KERNEL(int64_t row, T result) { y[row] = result / divisor; });
    return;
  }
  ForEach(
      gpu, pass.outer * pass.pieces() * pass.inner, SLUICE_KERNEL(int64_t i) {
        const int64_t piece = i / inner, first = piece % pieces * pass.piece;
        const int64_t column = (piece / pieces * pass.length + first) * pass.inner + i % inner;
        T result = load(column);
        for (int64_t row = 1; row < pass.piece && first + row < pass.length; ++row)
          result = Step()(result, load(column + row * pass.inner));
        y[i] = result / divisor;
      });
}

template <typename T>
struct Elements {
  SLUICE_DEVICE T operator()(int64_t i) const { return data[i]; }

  const T* data;
};

// Reduces `load(i)`, for the elements i of a tensor of `shape`, which has some, and divides the results by `divisor`.
template <Reduction kReduction, typename T, typename Load>
Tensor ReduceEach(KernelContext& k, const Shape& shape, const Dims& reduced, Load load, T divisor = 1) {
  const T identity = IdentityOf(kReduction, kDTypeOf<T>).template scalar<T>();
  const std::vector<ReducePass> passes = PlanGpuPasses(shape, reduced);
  Tensor result;
  for (const ReducePass& pass : passes) {
    Tensor next = k.Allocate(kDTypeOf<T>, {pass.outer, pass.pieces(), pass.inner});
    const T by = &pass == &passes.back() ? divisor : T(1);
    if (result) {
      RunPass<Combine<kReduction>>(GpuOf(k), pass, identity, by, Elements<T>{In<T>(result)}, Out<T>(next));
    } else {
      RunPass<Combine<kReduction>>(GpuOf(k), pass, identity, by, load, Out<T>(next));
    }
    result = std::move(next);
  }
  return result;
}

}  // namespace sluice::internal::gpu
