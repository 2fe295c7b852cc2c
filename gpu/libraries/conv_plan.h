#pragma once

#include <optional>

#include "gpu/libraries/dnn.h"
#include "gpu/runtime/gpu.h"
#include "kernels/conv/window.h"

namespace sluice::internal::gpu {

// One of a convolution's three tensors, or its gradient.
enum class Role : uint8_t { kInput, kFilter, kOutput };

// A convolution as cuDNN takes it, with the filter's input channels placed as the images' are, and its output channels
// outermost. Every tensor starts at a multiple of 16 bytes.
struct ConvProblem {
  ConvShape shape;
  DType dtype;
  Role wanted;
  bool channels_first;
  // For the output: relu(sums + addend + bias). The others need the bias.
  bool biases = false, adds = false, relu = false;
  uint16_t filler = 0;
};
static_assert(std::has_unique_object_representations_v<ConvProblem>, "its bytes are the key of its plan");

// cuDNN's way to compute it: the first by its heuristics whose results repeat and are as exact as was asked. Nothing is
// timed, so the choice is the same in every process.
class ConvPlan {
 public:
  struct Addresses {
    std::array<const void*, 3> tensors;  // By role.
    const void *addend = nullptr, *bias = nullptr, *workspace = nullptr;
  };

  ConvPlan(Gpu& gpu, const ConvProblem& problem);

  bool exists() const { return plan_.has_value() && !refused_; }
  size_t workspace_bytes() const { return workspace_bytes_; }
  // Returns false, having done nothing, if cuDNN refuses after all.
  bool Run(Gpu& gpu, const Addresses& addresses);

  // Once it is known. See gpu/kernels/epilogue.h.
  std::atomic<std::optional<bool>> keeps_nan;

 private:
  bool Choose(Gpu& gpu, const DnnDescriptor& graph, cudnnBackendHeurMode_t mode, DType dtype);
  cudnnStatus_t Execute(cudnnHandle_t dnn, const Addresses& addresses) const;

  std::vector<DnnDescriptor> parts_;  // What the plan refers to.
  std::optional<DnnDescriptor> plan_;
  size_t workspace_bytes_ = 0;
  std::atomic<bool> has_run_ = false, refused_ = false;
};

}  // namespace sluice::internal::gpu
