// Running the calls of a plan that uses GPUs.
#pragma once

#include "graph/schema/call.h"
#include "session/compiler/placement/call_site.h"

namespace sluice::internal {

// One run's use of its plan's GPUs.
class GpuRuns {
 public:
  GpuRuns(Devices& devices, std::span<Device* const> gpus, size_t memory_limit);

  // `run` comes with the host's allocator.
  void Execute(const CallSite& site, const Call& call, CallState& state, Tensor* slots, RunContext& run);
  // Waits for every GPU, and throws if one of their kernels met a bad index.
  void Finish();
  DeviceRun* On(const Device* gpu) const;
  // `names` are those of the GPUs.
  void Report(std::span<const std::string> names, RunMetadata& metadata) const;

 private:
  void TakeDetour(const CallSite& site, const Call& call, Tensor* slots, RunContext& run, std::string_view why);
  void Receive(const CallSite& site, const Call& call, Tensor* slots, RunContext& run);

  Devices& devices_;
  std::vector<std::unique_ptr<DeviceRun>> runs_;
  std::map<int, RunMetadata::Detour> detours_;  // By the node's id.
};

}  // namespace sluice::internal
