#pragma once

#include <span>

#include "gpu/runtime/gpu.h"
#include "gpu/tasks/form.h"

namespace sluice::internal::gpu::task {

// The tasks of one launch, which run in turn. Either there is just one, or there is just one block.
struct Chain {
  // With these, it fits the 4 KiB that a kernel may be given.
  static constexpr int kMostTasks = 12, kMostOperands = 64, kMostSteps = 112;
  static constexpr int kThreadsOfSmall = 512, kThreadsOfLarge = 256;

  bool HasRoomFor(const Extent& extent) const;
  // Its operands and steps number as its extent says.
  void Add(const Extent& extent, const Operand* its_operands, const Step* its_steps);

  Operand operands[kMostOperands];
  Extent extents[kMostTasks];
  Step steps[kMostSteps];
  int tasks = 0, operand_count = 0, step_count = 0;
  unsigned blocks = 1, threads = kThreadsOfSmall;
};

// Runs a task. One that is small waits to share a launch with those that follow it, since a barrier between two costs
// far less than a launch.
void Submit(Gpu& gpu, const Extent& extent, const Operand* operands, const Step* steps);

inline constexpr int64_t kLargestSmallTask = 8192;  // In elements.

// Runs the chain on the built-in kernel.
cudaError_t LaunchInterpreter(cudaStream_t stream, const Chain& chain);

// The used parts of its three arrays, one after another.
std::string BytesOf(const Chain& chain);

}  // namespace sluice::internal::gpu::task
