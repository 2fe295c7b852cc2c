// The module's entry point.
#include "gpu/kernels/kernel_table.h"
#include "gpu/runtime/diagnosis.h"

namespace sluice::internal::gpu {
namespace {

class Module final : public GpuModule {
 public:
  Module() {
    for (const auto add :
         {AddAttentionKernels, AddBatchNormKernels, AddCollectiveKernels, AddConvKernels, AddElementwiseKernels,
          AddGatherKernels, AddImageKernels, AddMatMulKernels, AddMovementKernels, AddOptimizerKernels, AddPoolKernels,
          AddProgramKernels, AddRandomKernels, AddReductionKernels, AddScatterKernels, AddSegmentKernels,
          AddSoftmaxKernels, AddTopKKernels}) {
      add(kernels_);
    }
  }

  std::vector<std::pair<std::string, std::string>> Versions() const override { return gpu::Versions(); }
  std::string Identity(const Card& card) const override { return gpu::Identity(card); }
  std::vector<Card> Survey(const std::vector<std::string>& foreign) const override { return gpu::Survey(foreign); }
  std::shared_ptr<Device> Open(const Card& card, const GpuOptions& options) const override {
    return gpu::Open(card, options);
  }
  const GpuKernel* FindKernel(const Node& node) const override { return kernels_.Find(node); }

 private:
  KernelTable kernels_;
};

}  // namespace

extern "C" const GpuModule* sluice_gpu_module_2(const char* engine_version) {
  if (std::string_view(engine_version) != SLUICE_VERSION) return nullptr;
  static const Module* const module = new Module;  // Never destroyed, since sessions may outlive static objects.
  return module;
}

}  // namespace sluice::internal::gpu
