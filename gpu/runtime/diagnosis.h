// Finds out whether a GPU can be used, and if not, says why and what to do.
#pragma once

#include "gpu/runtime/check.h"
#include "graph/schema/gpu_module.h"
#include "sluice/text.h"

namespace sluice::internal::gpu {

// These are GpuModule's.
std::vector<std::pair<std::string, std::string>> Versions();
std::string Identity(const Card& card);
std::vector<Card> Survey(const std::vector<std::string>& foreign);
std::shared_ptr<Device> Open(const Card& card, const GpuOptions& options);

// Throws if `status`, of cudnnCreate, is a failure.
void CheckDnnStart(cudnnStatus_t status, const Card& card);

// Launches a kernel that does nothing on the current card, and returns how that went.
cudaError_t TryKernel(cudaStream_t stream);

// "GPU 0 (NVIDIA H100)".
std::string Describe(const Card& card);

}  // namespace sluice::internal::gpu
