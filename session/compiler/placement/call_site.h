#pragma once

#include "graph/schema/call.h"
#include "session/compiler/placement/memory_spaces.h"

namespace sluice::internal {

// The device that a call runs on, and where it expects its operands.
struct CallSite {
  // Completes `call` for its device.
  CallSite(Call& call, Devices& devices);

  Device* gpu = nullptr;  // Null for a CPU.
  std::vector<Memory> inputs, outputs;
};

}  // namespace sluice::internal
