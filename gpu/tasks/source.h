#pragma once

#include <string>

#include "gpu/tasks/chain.h"

namespace sluice::internal::gpu::task {

inline constexpr const char* kKernelName = "sluice_tasks";

// All that SourceOf depends on, which leaves out sizes, strides, addresses and numbers.
std::string FormOf(const Chain& chain);

// A CUDA kernel for chains of this form. Its one argument is BytesOf the chain.
std::string SourceOf(const Chain& chain);

}  // namespace sluice::internal::gpu::task
