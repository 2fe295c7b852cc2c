// What the engine and libsluice_cuda.so know of each other.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"
#include "graph/ir/node.h"
#include "sluice/session.h"

namespace sluice::internal {

// How a GPU runs an op. Numbers and bools are in the GPU's memory, but for the arguments named here.
struct GpuKernel {
  Kernel kernel;
  std::vector<std::string_view> on_host;
  std::vector<std::string_view> anywhere;  // Inputs that it never reads, or that it can read in either memory.
  bool can_stand_in = true;                // Between casts, for a 16-bit type.
};

// A GPU kernel throws this, before it has changed anything, to have the CPU take a case that it can't.
struct LeftToCpu {
  std::string why;
};

struct Card {
  int number = 0;
  std::string name;
  int major = 0, minor = 0;  // Its compute capability.
  size_t total_bytes = 0, free_bytes = 0;
};

class GpuModule {
 public:
  // Of the driver and the libraries, by name.
  virtual std::vector<std::pair<std::string, std::string>> Versions() const = 0;
  // Changes whenever the card, the driver, a library or the module does.
  virtual std::string Identity(const Card& card) const = 0;

  // These two throw an Error that gives the cause and the remedy.
  // `foreign` lists the files of NVIDIA's libraries that the process had loaded before this module.
  virtual std::vector<Card> Survey(const std::vector<std::string>& foreign) const = 0;
  virtual std::shared_ptr<Device> Open(const Card& card, const GpuOptions& options) const = 0;

  // Null if it has none for the node's op, types and attributes.
  virtual const GpuKernel* FindKernel(const Node& node) const = 0;

 protected:
  ~GpuModule() = default;
};

// The module's one entry point. The two share private types, so it returns null to any other release of the engine.
using GpuModuleEntry = const GpuModule* (*)(const char* engine_version);
inline constexpr const char* kGpuModuleEntry = "sluice_gpu_module_2";

}  // namespace sluice::internal
