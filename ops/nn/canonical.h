// The kernels of this family see one layout, channels last, and no 16-bit floats. These convert on the way in and out.
#pragma once

#include "sluice/kernel.h"
#include "sluice/ops/nn.h"

namespace sluice::internal {

// Whether the attribute "data_format", if there is one, puts the channels second.
bool ChannelsFirst(const Attrs& attrs);
const char* FormatName(ops::DataFormat format);

// Moves the second axis to the end, or the last to second place.
PartialShape ToChannelsLast(const PartialShape& shape, bool channels_first);
PartialShape FromChannelsLast(const PartialShape& shape, bool channels_first);

// float32 for 16-bit floats, int64 for integers, and otherwise `dtype`.
DType WorkingType(DType dtype);

// Input `i` in its working type, channels last. It is the input itself if that already fits.
Tensor CanonicalInput(KernelContext& k, int i, bool channels_first = false);

// Makes output `i` from what `compute` writes in the working type, channels last. An empty one isn't computed.
// The memory may be that of input `reusable`, if that is not negative.
void ComputeCanonical(KernelContext& k, int i, bool channels_first, FunctionRef<void(Tensor& output)> compute,
                      int reusable = -1);

}  // namespace sluice::internal
