#pragma once

#include <map>
#include <set>
#include <typeindex>

#include "gpu/runtime/memory_pool.h"
#include "gpu/runtime/stream.h"
#include "graph/schema/gpu_module.h"

namespace sluice::internal::gpu {

// One card, as one session holds it: a stream, memory, and the libraries' handles. Its tensors keep it alive.
class Gpu final : public Device, public Allocator, public std::enable_shared_from_this<Gpu> {
 public:
  // The card must be current.
  Gpu(Card card, const GpuOptions& options);
  ~Gpu() override;

  Stream& stream() { return stream_; }
  const Card& card() const { return card_; }
  bool uses_tf32() const { return uses_tf32_; }
  // Use these only under the stream's lock, as a command does.
  cublasLtHandle_t blas() const { return blas_.get(); }
  cudnnHandle_t dnn() const { return dnn_.get(); }

  // A library's Plan for `problem`, which is made from this and the problem the first time. It lasts at least as long
  // as the work that it has been given.
  template <typename Plan, typename Problem>
  std::shared_ptr<Plan> PlanFor(const Problem& problem) {
    const auto make = [&]() -> std::shared_ptr<void> { return std::make_shared<Plan>(*this, problem); };
    return std::static_pointer_cast<Plan>(FindPlan(Signature(&typeid(Plan), problem), make));
  }

  Tensor Allocate(DType dtype, const Shape& shape, std::string_view owner) override;
  std::unique_ptr<DeviceRun> BeginRun(size_t limit) override;
  void CopyIn(Device* source, const void* from, void* to, size_t bytes) override;
  std::unique_ptr<Download> StartDownload(const void* from, void* to, size_t bytes) override;
  void CopyBox(std::span<const BoxAxis> axes, size_t element_bytes, const void* from, void* to) override;
  void CopyMatrices(std::span<const MatrixCopy> copies) override;
  void FillZeros(void* to, size_t bytes) override;
  void Accumulate(Tensor& total, const Tensor& term, bool subtracts) override;

  Buffer* Allocate(size_t bytes) override;
  void Free(Buffer* buffer) noexcept override;

  // Whether `tensor`, which is in a GPU's memory, is a constant's or a variable's, and not a run's.
  static bool IsLasting(const Tensor& tensor);

 private:
  friend class GpuRun;
  struct Allocation;
  using Account = std::shared_ptr<std::atomic<size_t>>;  // The bytes that one run holds.

  Buffer* Allocate(size_t bytes, std::string_view owner, Account account);
  Error OutOfMemory(size_t bytes) const;
  void WaitFor(Gpu& other);
  std::shared_ptr<void> FindPlan(const Signature& problem, FunctionRef<std::shared_ptr<void>()> make);

  const Card card_;
  const bool uses_tf32_;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_;
  Owned<cudnnHandle_t, cudnnDestroy> dnn_;

  // The stream's lock guards the rest.
  Stream stream_;
  MemoryPool memory_;
  std::set<const Allocation*> live_;
  std::unordered_map<std::string, std::shared_ptr<void>> plans_;
  std::vector<PinnedMemory> spare_notes_;  // For runs.
};

}  // namespace sluice::internal::gpu
