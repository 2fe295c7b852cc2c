#pragma once

#include <map>
#include <mutex>

#include "core/device_spec.h"
#include "graph/schema/gpu_module.h"

namespace sluice::internal {

// Throws if the card doesn't compute as the CPU does.
using CardCheck = void (*)(const Card& card, const GpuOptions& options);

// A session's devices. CUDA starts only when something asks after the GPUs. Any thread may use it.
class Devices {
 public:
  // Starts the GPUs now if they are required, or if `graph` has floats and the options name cards or reserve memory.
  // `check` may be null.
  Devices(const SessionOptions& options, const Graph& graph, CardCheck check);

  static std::string CpuName(int index) { return ToString(DeviceSpec::Local("CPU", index)); }
  static std::string GpuName(int index) { return ToString(DeviceSpec::Local("GPU", index)); }
  // The number at the end of one of those.
  static int IndexOf(const std::string& name);

  int cpus() const { return cpus_; }
  // Whether a GPU gets only the work that it would do sooner.
  bool WeighsCosts() const;
  // False once it is known that the session has no GPU. It starts nothing.
  bool MayHaveGpus();
  // Says that the CPU has taken over a GPU's node, unless that has been said of any.
  void ReportDetour(const Node& node, std::string_view why);

  // These start the GPUs.
  int gpus();
  std::vector<std::string> Names();

  // The rest are for once gpus() has been above 0.
  int default_gpu() const { return default_gpu_; }
  int64_t GpuBytes(int index) const {
    return static_cast<int64_t>(options_.memory_fraction * static_cast<double>(cards_[index].total_bytes));
  }
  // cuDNN's float32 kernels want channels first, and those for tensor cores want them last.
  bool WantsChannelsFirst() const { return !options_.allow_tf32 || cards_[default_gpu_].major < 8; }
  // Takes hold of the card, and checks it, on the first call. Throws if it can't.
  Device& Gpu(int index);
  const GpuKernel* KernelFor(const Node& node) const { return module_->FindKernel(node); }
  // The value of a Const node, in its GPU's memory. Plans share the large ones.
  Tensor Upload(const Node& constant);
  // Frees those that no plan has any longer.
  void DropUnusedConstants();

 private:
  struct Uploaded {
    Tensor original, copy;
  };

  void Start();
  void Say(const std::string& why) const;

  const int cpus_;
  const GpuOptions options_;
  const CardCheck check_;
  std::once_flag reported_detour_;
  std::recursive_mutex mutex_;
  bool started_ = false;
  const GpuModule* module_ = nullptr;
  std::vector<Card> cards_;
  std::vector<std::shared_ptr<Device>> gpus_;
  int default_gpu_ = 0;
  std::map<std::tuple<const void*, size_t, DType, Device*>, Uploaded> constants_;
};

// The types that draw a computation to a GPU.
inline bool IsGpuFloat(DType dtype) { return IsFloating(dtype); }

// Whether a GPU would be the place for `node`, as far as can be told without one.
bool MayWantGpu(const Node& node);

}  // namespace sluice::internal
