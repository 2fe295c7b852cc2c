#pragma once

#include "gpu/kernels/products.h"
#include "ops/fused/score_steps.h"

namespace sluice::internal::gpu {

struct MaskStep {
  ScoreStep kind;
  float number;
  Matrices operand;  // If it takes one: bools to select by, and otherwise float32.
};

// softmax(steps(q k)) v, where `scores` is [batch..., rows, keys]. No size is 0.
struct AttentionProblem {
  Dims scores;
  int64_t depth, width;
  Matrices q, k, v;
  std::vector<MaskStep> before, after;  // The softmax.
};

// Computes it in one launch that stores no scores. Returns false if it has steps after the softmax, or too many steps
// or axes.
bool TryTiledAttention(KernelContext& k, const AttentionProblem& problem, const Matrices& result);

}  // namespace sluice::internal::gpu
