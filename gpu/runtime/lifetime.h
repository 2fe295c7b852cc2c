// CUDA can't be called in a process that was forked after it started, nor once the process has begun to exit.
#pragma once

namespace sluice::internal::gpu {

// Call this after a library has started or loaded more of itself. Exit handlers run newest first, so ours then runs
// before theirs.
void NoteCudaStarted();

// While this is false, destructors leave NVIDIA's objects alone.
bool CudaIsUsable();
// Throws kFailedPrecondition, with the cause and the remedy.
void CheckCudaIsUsable();

}  // namespace sluice::internal::gpu
