// Finds and loads libsluice_cuda.so.
#pragma once

#include "graph/schema/gpu_module.h"

namespace sluice::internal {

// False if CUDA_VISIBLE_DEVICES hides every card, or the machine shows no sign of one. It starts nothing.
bool SeemsToHaveGpu();

// These throw an Error that gives the cause and the remedy.
const GpuModule& LoadGpuModule();
std::vector<Card> FindCards();

}  // namespace sluice::internal
