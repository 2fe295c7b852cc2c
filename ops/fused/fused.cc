#include "ops/fused/fused.h"

#include "ops/families.h"

namespace sluice::internal {

void RegisterFusedOps(OpRegistry& registry) {
  RegisterAttention(registry);
  RegisterAttentionGradient(registry);
  RegisterScoresShape(registry);
  RegisterDepthwiseChain(registry);
  RegisterElementProgram(registry);
  RegisterProductSum(registry);
  RegisterProjectEachImage(registry);
  RegisterRows(registry);
}

}  // namespace sluice::internal
