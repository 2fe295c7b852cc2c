#include "ops/families.h"
#include "ops/math/parts.h"

namespace sluice::internal {

void RegisterMathOps(OpRegistry& registry) {
  RegisterComplexOps(registry);
  RegisterElementwiseOps(registry);
  RegisterOrderOps(registry);
  RegisterRangeOps(registry);
  RegisterReductionOps(registry);
  RegisterScanOps(registry);
  RegisterSegmentOps(registry);
}

}  // namespace sluice::internal
