// What follows the sums of a product or a convolution. See ops/linalg/fused.h.
#pragma once

#include <atomic>
#include <optional>

#include "ops/linalg/fused.h"

namespace sluice::internal::gpu {

// The parts of a node's epilogue that are still to be done.
struct EpilogueLeft {
  EpilogueLeft() = default;
  EpilogueLeft(const KernelContext& k, const EpilogueForm& form);

  bool HasRelu() const;
  // Whether the libraries can do it all to sums of this shape: add a bias and an addend, and apply Relu.
  bool SuitsLibraries(const Shape& sums) const;

  Tensor scale, bias, addend;
  Activation activation;
};

// Makes output 0 from `sums`, by a task if anything is left to do.
void FinishEpilogue(KernelContext& k, Tensor sums, const EpilogueLeft& left, int channel_axis);

// Whether a library's fused Relu passes NaN on, which none promises. Unless `verdict` says, this has `run` write
// `result` with a bias of NaN, and looks.
bool ReluKeepsNan(KernelContext& k, std::atomic<std::optional<bool>>& verdict, const Tensor& bias, const Tensor& result,
                  FunctionRef<bool(const Tensor& bias)> run);

}  // namespace sluice::internal::gpu
