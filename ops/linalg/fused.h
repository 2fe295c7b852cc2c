// The epilogue of the ops that the optimiser makes of a product or a convolution and what follows it.
//
// After its two operands, such an op takes up to three inputs: a scale and a bias, with one value for each column or
// channel, and an addend. Its attributes say which it has, and give the activation.
#pragma once

#include "kernels/gemm/epilogue.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

// Adds those inputs and attributes to the schema of an op that has two inputs.
OpBuilder WithEpilogue(OpBuilder op);

// Checks the scale and the bias against sums of shape `sums`.
void CheckEpilogue(const ShapeContext& c, const PartialShape& sums, int channel_axis = -1);
// The same, and sets the output's shape.
void SetFusedShape(ShapeContext& c, const PartialShape& sums, int channel_axis = -1);

// What such an op's attributes say, for a kernel to remember.
struct EpilogueForm {
  explicit EpilogueForm(const Attrs& attrs);
  // The scale, the bias and the activation.
  template <typename T = float>
  EpilogueOf<T> Of(const KernelContext& k) const {
    const auto values = [&](int i) { return static_cast<const T*>(k.input(kOperands + i).data()); };
    return {.scale = scales ? values(0) : nullptr, .bias = biases ? values(scales) : nullptr, .activation = activation};
  }

  static constexpr int kOperands = 2;

  bool scales, biases, adds;
  Activation activation;
};

// Makes the output by calling `compute`, which writes sums of shape `sums` through an epilogue.
template <typename T = float>
void ComputeFused(KernelContext& k, const EpilogueForm& form, const Shape& sums,
                  std::type_identity_t<FunctionRef<void(T* output, const EpilogueOf<T>&)>> compute);

// For when sizes that the graph left unknown turn out to broadcast, so that a sum can't be made in place.
Tensor BroadcastSum(KernelContext& k, const Tensor& a, const Tensor& b);

}  // namespace sluice::internal
