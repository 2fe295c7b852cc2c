#pragma once

#include <map>
#include <mutex>

#include "gpu/runtime/check.h"
#include "gpu/runtime/memory_pool.h"
#include "gpu/runtime/staging.h"
#include "graph/schema/gpu_module.h"

namespace sluice::internal::gpu {

// One card, as one session holds it: a stream, memory, and the libraries' handles. Its tensors keep it alive.
class Gpu final : public Device, public Allocator, public std::enable_shared_from_this<Gpu> {
 public:
  // One way for cuDNN to compute a convolution.
  struct Algorithm {
    int number;
    size_t workspace_bytes;
  };

  // For one thread at a time, since a call may be several launches that share a workspace.
  struct Libraries {
    Owned<cublasHandle_t, cublasDestroy> blas;
    Owned<cudnnHandle_t, cudnnDestroy> dnn;
    std::map<std::vector<int>, std::vector<Algorithm>> algorithms;  // By the problem's sizes, best first.
  };

  // The card must be current.
  Gpu(Card card, const GpuOptions& options);
  ~Gpu() override;

  // Also makes the card current on this thread, as every call that takes the stream needs.
  cudaStream_t stream() const;
  const Card& card() const { return card_; }
  bool uses_tf32() const { return uses_tf32_; }
  void WithLibraries(FunctionRef<void(Libraries&)> use);

  Tensor Allocate(DType dtype, const Shape& shape, std::string_view owner) override;
  std::unique_ptr<DeviceRun> BeginRun(size_t limit) override;
  void CopyIn(Device* source, const void* from, void* to, size_t bytes) override;
  std::unique_ptr<Download> StartDownload(const void* from, size_t bytes) override;
  void CopyBox(std::span<const BoxAxis> axes, size_t element_bytes, const void* from, void* to) override;
  void FillZeros(void* to, size_t bytes) override;
  void Accumulate(Tensor& total, const Tensor& term, bool subtracts) override;

  Buffer* Allocate(size_t bytes) override;
  void Free(Buffer* buffer) noexcept override;

 private:
  friend class GpuRun;
  struct Allocation;
  class PinnedDownload;
  using Account = std::shared_ptr<std::atomic<size_t>>;  // The bytes that one run holds.

  Buffer* Allocate(size_t bytes, std::string_view owner, Account account);
  Error OutOfMemory(size_t bytes) const;
  void Upload(const char* from, char* to, size_t bytes);
  void WaitFor(const Gpu& other) const;

  const Card card_;
  const bool uses_tf32_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  PinnedPool pinned_;

  std::mutex memory_mutex_;
  MemoryPool memory_;
  std::set<const Allocation*> live_;

  std::mutex libraries_mutex_;
  Libraries libraries_;
};

}  // namespace sluice::internal::gpu
