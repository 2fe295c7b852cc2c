#include "gpu/runtime/lifetime.h"

#include <cstdlib>

#include "core/fork.h"
#include "sluice/error.h"

namespace sluice::internal::gpu {
namespace {

constexpr int kNotStarted = -1;
std::atomic<int> started_at_depth = kNotStarted;
std::atomic<bool> exiting = false;

bool IsForked() { return started_at_depth != kNotStarted && started_at_depth != ForkDepth(); }

}  // namespace

void NoteCudaStarted() {
  started_at_depth = ForkDepth();
  std::atexit([] { exiting = true; });
}

bool CudaIsUsable() { return !exiting && !IsForked(); }

void CheckCudaIsUsable() {
  if (exiting) throw FailedPrecondition("the process is exiting, and CUDA has shut down. Finish before main returns.");
  if (!IsForked()) return;
  throw FailedPrecondition("this process was forked after its parent had started CUDA, which doesn't survive a fork. ",
                           "Load the model after forking, or spawn the workers, or set SLUICE_DEVICE=cpu.");
}

}  // namespace sluice::internal::gpu
