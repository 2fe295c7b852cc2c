#include "session/compiler/placement/call_site.h"

#include <algorithm>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

CallSite::CallSite(Call& call, Devices& devices) {
  const Node& node = *call.node;
  for (int i = 0; i < std::ssize(node.inputs); ++i) inputs.push_back(InputMemory(node, i, devices));
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    outputs.push_back(MemoryOf(node.output(i), devices));
    if (outputs.back() == Memory::kHost && !IsOnCpu(node)) call.host_outputs |= uint64_t{1} << std::min(i, 63);
  }
  if (IsOnCpu(node)) return;
  gpu = &devices.Gpu(Devices::IndexOf(node.device));
  if (const GpuKernel* found = devices.KernelFor(node)) {
    call.kernel = &found->kernel;
    call.on_gpu = true;
  }
}

}  // namespace sluice::internal
