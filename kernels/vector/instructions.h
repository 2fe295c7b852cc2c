#pragma once

namespace sluice::internal {

// The name of the vector instructions that the kernels use on this machine.
const char* VectorInstructions();

}  // namespace sluice::internal
