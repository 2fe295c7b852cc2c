// Kernels that are compiled while the program runs. NVRTC is opened when it is first needed, and may be missing.
#pragma once

#include <span>

#include "gpu/runtime/check.h"
#include "graph/schema/gpu_module.h"

namespace sluice::internal::gpu {

struct NvrtcHeader {
  const char *name, *text;
};

// It stays loaded for as long as the process lasts.
class CompiledKernel {
 public:
  CompiledKernel() = default;
  // From the cache on disk, or else from NVRTC. Null if there is no NVRTC. Throws if it fails. The card must be
  // current.
  static CompiledKernel Of(const Card& card, const std::string& source, std::span<const NvrtcHeader> headers,
                           const char* name);

  explicit operator bool() const { return function_ != nullptr; }
  // For a kernel with one argument.
  void Launch(cudaStream_t stream, unsigned blocks, unsigned threads, const void* argument) const;

 private:
  void* function_ = nullptr;
};

}  // namespace sluice::internal::gpu
