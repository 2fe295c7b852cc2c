// What the ops share that fill some channels of a float32 NHWC image, in place of a concatenation. The image is their
// last input, but for the first of them, which makes it.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

// Adds the attributes "first_channel" and "channels".
OpBuilder IntoChannels(OpBuilder op);
void SetWholeShape(ShapeContext& c, const PartialShape& piece, bool has_whole);
// The output, holding what the last input did. Returns the first pixel's first channel to fill.
float* TakeOverWhole(KernelContext& k, bool has_whole);

void RegisterCopyIntoChannels(OpRegistry& registry);

}  // namespace sluice::internal
