#pragma once

#include "gpu/tasks/chain.h"

namespace sluice::internal::gpu::task {

// Launches the chain on the interpreter or, once its form has come up often enough, on a kernel that is made for it.
// That kernel's first results are compared with the interpreter's. The caller holds the stream's lock.
void LaunchChain(Gpu& gpu, const Chain& chain);

}  // namespace sluice::internal::gpu::task
