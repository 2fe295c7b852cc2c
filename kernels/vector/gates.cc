#include "kernels/vector/gates.h"

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/gates.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector/vector-inl.h"
#include "kernels/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

template <Vector (*kFunction)(Vector)>
void MapRows(float* data, std::span<const int64_t> offsets, int64_t count) {
  const int64_t whole = count / kLanes * kLanes, rest = count - whole;
  for (const int64_t offset : offsets) {
    float* row = data + offset;
    int64_t i = 0;
    // Two at once hide each other's long chains of operations.
    for (; i + 2 * kLanes <= whole; i += 2 * kLanes) {
      const Vector first = kFunction(Load(row + i)), second = kFunction(Load(row + i + kLanes));
      Store(first, row + i);
      Store(second, row + i + kLanes);
    }
    if (i < whole) Store(kFunction(Load(row + i)), row + i);
    if (rest > 0) Store(kFunction(Load(row + whole, rest)), row + whole, rest);
  }
}

}  // namespace

void GateRows(Gate gate, float* data, std::span<const int64_t> offsets, int64_t count) {
  switch (gate) {
    case Gate::kSwish: return MapRows<vec::Swish>(data, offsets, count);
    case Gate::kHardSwish: return MapRows<vec::HardSwish>(data, offsets, count);
    case Gate::kTanhGelu: return MapRows<vec::TanhGelu>(data, offsets, count);
    case Gate::kGelu: return MapRows<vec::Gelu>(data, offsets, count);
    case Gate::kNone: return;
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(GateRows);

void ApplyGate(Gate gate, float* data, std::span<const int64_t> offsets, int64_t count) {
  HWY_DYNAMIC_DISPATCH(GateRows)(gate, data, offsets, count);
}

}  // namespace sluice::internal
#endif
