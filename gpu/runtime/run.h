#pragma once

#include "core/host_device.h"
#include "gpu/runtime/gpu.h"
#include "graph/schema/run_context.h"

namespace sluice::internal::gpu {

// Lets a kernel refuse an index. It notes the first node to meet a bad one, where the host looks after each wait.
struct IndexCheck {
  struct Note {
    const Node* node;
    int64_t index, limit;
  };

  SLUICE_HOST_DEVICE bool InRange(int64_t index, int64_t limit) const {
    if (index >= 0 && index < limit) return true;
    // Threads of one launch may race here, but whichever wins, the note names a bad index of that node.
    if (!note->node || note->node == node) *note = {node, index, limit};
    return false;
  }

  Note* note;
  const Node* node;
};

class GpuRun final : public DeviceRun {
 public:
  GpuRun(Gpu& gpu, size_t limit);
  ~GpuRun() override;

  Buffer* Allocate(size_t bytes) override;
  void Free(Buffer* buffer) noexcept override { gpu_.Free(buffer); }
  void CheckKernels() const override;
  void Finish() override;
  size_t peak_bytes() const override { return peak_; }
  DeviceWork work() const override;
  void ForgetDerived() override { derived_.clear(); }

  // What `make` derives from `source`, once in this run if that is a variable's value or a constant. `form` tells apart
  // the things that may be derived from one tensor.
  Tensor Derived(const Tensor& source, const Dims& form, FunctionRef<Tensor()> make);

  IndexCheck CheckFor(const Node& node) const { return {note(), &node}; }

 private:
  IndexCheck::Note* note() const { return static_cast<IndexCheck::Note*>(pinned_.get()); }

  Gpu& gpu_;
  const size_t limit_;
  const Gpu::Account held_ = std::make_shared<std::atomic<size_t>>(0);
  size_t peak_ = 0;
  const DeviceWork work_before_;
  PinnedMemory pinned_;

  struct Derivation {
    Tensor source, result;  // Holding the first keeps its address from being used again.
    Dims form;
  };
  std::multimap<const void*, Derivation> derived_;
};

// Those of the kernel that is running.
inline Gpu& GpuOf(const KernelContext& k) { return static_cast<Gpu&>(*k.run().allocator->device()); }
inline Gpu& GpuOf(const PrepareContext& p) { return static_cast<Gpu&>(*p.run().allocator->device()); }
inline GpuRun& RunOf(const KernelContext& k) { return *static_cast<GpuRun*>(k.run().allocator); }
inline IndexCheck IndexCheckOf(const KernelContext& k) { return RunOf(k).CheckFor(k.node()); }

}  // namespace sluice::internal::gpu
