#pragma once

#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// `out`, which may be `x`, has the same complex type and size.
void Conjugate(const Tensor& x, Tensor& out, ThreadPool& pool);

}  // namespace sluice::internal
