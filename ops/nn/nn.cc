#include "ops/nn/nn.h"

#include "ops/families.h"

namespace sluice::internal {

void RegisterNnOps(OpRegistry& registry) {
  RegisterBatchNormOps(registry);
  RegisterBiasOps(registry);
  RegisterConv3DOps(registry);
  RegisterConvOps(registry);
  RegisterFractionalPoolOps(registry);
  RegisterLrnOps(registry);
  RegisterPatchOps(registry);
  RegisterPoolOps(registry);
  RegisterRegionPoolOps(registry);
  RegisterSoftmaxOps(registry);
  RegisterTopKOps(registry);
}

}  // namespace sluice::internal
