#include "kernels/vector/instructions.h"

#include "core/simd.h"
// Highway reads the choice of targets above.
#include <hwy/targets.h>

namespace sluice::internal {

const char* VectorInstructions() {
  const int64_t best = hwy::SupportedAndGeneratedTargets().front();
  if (best == HWY_SCALAR || best == HWY_EMU128) return "none";
  return best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best);
}

}  // namespace sluice::internal
