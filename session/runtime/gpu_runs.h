// Running the calls of a plan that uses GPUs.
#pragma once

#include "graph/schema/call.h"
#include "session/compiler/placement/call_site.h"

namespace sluice::internal {

// One run's use of its plan's GPUs.
class GpuRuns {
 public:
  GpuRuns(std::span<Device* const> gpus, size_t memory_limit);

  // `run` comes with the host's allocator.
  void Execute(const CallSite& site, const Call& call, CallState& state, Tensor* slots, RunContext& run);
  // Waits for every GPU, and throws if one of their kernels met a bad index.
  void Finish();
  size_t peak_bytes(size_t gpu) const { return runs_[gpu]->peak_bytes(); }

 private:
  DeviceRun* On(const Device* gpu) const;
  void Receive(const CallSite& site, const Call& call, Tensor* slots, RunContext& run);

  std::vector<std::unique_ptr<DeviceRun>> runs_;
};

}  // namespace sluice::internal
