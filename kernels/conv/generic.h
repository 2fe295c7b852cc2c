// Convolution as plain loops, for integers and for filters that are not finite.
#pragma once

#include "kernels/conv/conv.h"
#include "kernels/conv/window.h"
#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// The three tensors of a convolution. Given any two, or their gradients, the same triple product gives the third.
enum class ConvPart : uint8_t { kInput, kFilter, kOutput };

// Computes `part` from the other two, `first` and `second` in the order above. All are float64 or int64.
void ConvolveGeneric(const ConvShape& s, ConvPart part, const Tensor& first, const Tensor& second, Tensor& result,
                     ThreadPool& pool);

// The same for any working type, by the tuned kernels where there are some. `allocate` gives that type.
void ConvolveOnce(const ConvShape& s, ConvPart part, const Tensor& first, const Tensor& second, Tensor& result,
                  const Workspace& work);

}  // namespace sluice::internal
