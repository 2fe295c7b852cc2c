// Whose memory a placed node's inputs and outputs are in. A node on a GPU keeps its shapes, predicates, strings and
// handles in the host's.
#pragma once

#include "session/compiler/placement/devices.h"

namespace sluice::internal {

enum class Memory : uint8_t { kHost, kGpu, kAny };

// On a Const or a _Recv, says that its output is in its GPU's memory.
inline constexpr const char* kInGpuMemory = "_in_gpu_memory";
// On a _Send or a _Recv, says that the tensor moves from one memory to another.
inline constexpr const char* kCopies = "_copies";

// How a node would run on a GPU. With no kernel there, it takes and gives everything in the host's memory.
class GpuForm {
 public:
  GpuForm(const Node& node, const Devices& devices);

  bool exists() const { return kernel_ || is_built_in_; }
  const GpuKernel* kernel() const { return kernel_; }
  Memory input(int i) const;
  Memory output(int i) const;

 private:
  const Node& node_;
  const GpuKernel* kernel_;
  bool is_built_in_;  // The executor runs it, on any device.
};

Memory InputMemory(const Node& node, int i, const Devices& devices);
Memory MemoryOf(Output tensor, const Devices& devices);

}  // namespace sluice::internal
