// Colour spaces, and changes of hue and saturation, for pixels of three channels. A hue is a fraction of a turn from
// red.
#pragma once

#include <cstdint>

#include "sluice/dtype.h"

namespace sluice::internal {

enum class ColorChange : uint8_t { kToHsv, kToRgb, kTurnHue, kSaturate };

// The pixels are float32 or float64. `amount` is the turns of the hue, or the factor of the saturation.
void ChangeColors(ColorChange change, float amount, DType dtype, const void* from, void* to, int64_t pixels);

}  // namespace sluice::internal
