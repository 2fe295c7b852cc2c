#include "ops/fused/fused.h"

#include "ops/families.h"

namespace sluice::internal {

void RegisterFusedOps(OpRegistry& registry) {
  RegisterAttention(registry);
  RegisterDepthwiseChain(registry);
  RegisterElementwiseProgram(registry);
  RegisterProductSum(registry);
  RegisterRows(registry);
}

}  // namespace sluice::internal
