#pragma once

#include <span>

#include "core/allocator.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Float32 matrices of one width, one under another. There must be some.
Tensor StackRows(Allocator& allocator, std::span<const Tensor> parts, ThreadPool& pool);

}  // namespace sluice::internal
