#include "gradients/rules/families.h"

namespace sluice {

GradientRegistry& GradientRegistry::Global() {
  // Never destroyed, since other threads may still be building graphs at exit.
  static GradientRegistry* const global = [] {
    auto* registry = new GradientRegistry;
    internal::RegisterLinalgGradients(*registry);
    internal::RegisterNnGradients(*registry);
    internal::RegisterArrayGradients(*registry);
    internal::RegisterMathGradients(*registry);
    internal::RegisterStateGradients(*registry);
    internal::RegisterFunctionGradients(*registry);
    internal::RegisterRaggedGradients(*registry);
    internal::RegisterListGradients(*registry);
    internal::RegisterDataGradients(*registry);
    internal::RegisterImageGradients(*registry);
    internal::RegisterSparseGradients(*registry);
    internal::RegisterQuantizeGradients(*registry);
    internal::RegisterSequenceGradients(*registry);
    internal::RegisterSignalGradients(*registry);
    internal::RegisterRandomGradients(*registry);
    return registry;
  }();
  return *global;
}

}  // namespace sluice
