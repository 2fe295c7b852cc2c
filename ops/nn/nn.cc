#include "ops/nn/nn.h"

#include "ops/families.h"

namespace sluice::internal {

void RegisterNnOps(OpRegistry& registry) {
  RegisterBatchNormOps(registry);
  RegisterBiasOps(registry);
  RegisterConvOps(registry);
  RegisterLrnOps(registry);
  RegisterPoolOps(registry);
  RegisterSoftmaxOps(registry);
  RegisterTopKOps(registry);
}

}  // namespace sluice::internal
