#include "ops/array/parts.h"
#include "ops/families.h"

namespace sluice::internal {

void RegisterArrayOps(OpRegistry& registry) {
  RegisterAxisOps(registry);
  RegisterBlockOps(registry);
  RegisterDiagonalOps(registry);
  RegisterFillOps(registry);
  RegisterGatherOps(registry);
  RegisterJoinOps(registry);
  RegisterPadOps(registry);
  RegisterPartitionOps(registry);
  RegisterRearrangeOps(registry);
  RegisterRowOps(registry);
  RegisterScatterOps(registry);
  RegisterSearchOps(registry);
  RegisterShapeOps(registry);
  RegisterSliceOps(registry);
}

}  // namespace sluice::internal
