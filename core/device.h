// A GPU, as the engine sees it. The GPU module implements these.
#pragma once

#include <memory>

#include "core/allocator.h"
#include "core/copy.h"

namespace sluice::internal {

// A copy to the host that is under way. Its target must outlive it.
class Download {
 public:
  virtual ~Download() = default;
  // Waits until the bytes have arrived.
  virtual void Finish() = 0;
};

// As in RunMetadata::GpuWork.
struct DeviceWork {
  int64_t launches = 0, submissions = 0, waits = 0;
};

// A matrix to copy within a device's memory. Its sizes and strides are in bytes.
struct MatrixCopy {
  const void* from;
  void* to;
  int64_t width, rows = 1;
  int64_t from_stride = 0, to_stride = 0;
};

// One run's use of a device, and the allocator of its tensors there, which may outlive it.
class DeviceRun : public Allocator {
 public:
  virtual ~DeviceRun() = default;

  // Throws for the first bad index that the run's kernels have met so far. They can't throw, so they leave a note.
  virtual void CheckKernels() const = 0;
  // Waits for all the work that has been queued, and then does the same.
  virtual void Finish() = 0;
  virtual size_t peak_bytes() const = 0;
  virtual DeviceWork work() const = 0;
  // Drops what kernels have derived from variables in this run, since one of those is about to change.
  virtual void ForgetDerived() = 0;

  // The node that new tensors belong to, for the message when memory runs out.
  std::string_view owner;

 protected:
  using Allocator::Allocator;
};

// One card, as one session holds it. Work goes into one queue, so memory that is freed may be used again at once.
// Any thread may call it, and no call waits for the card unless it says so.
class Device {
 public:
  virtual ~Device() = default;

  // A tensor that outlives runs. Throws kResourceExhausted.
  virtual Tensor Allocate(DType dtype, const Shape& shape, std::string_view owner) = 0;
  // The run may hold at most `limit` bytes, unless that is 0.
  virtual std::unique_ptr<DeviceRun> BeginRun(size_t limit) = 0;

  // `from` is in the memory of `source`, or of the host if that is null. It may be freed when this returns.
  virtual void CopyIn(Device* source, const void* from, void* to, size_t bytes) = 0;
  virtual std::unique_ptr<Download> StartDownload(const void* from, void* to, size_t bytes) = 0;

  // These work within the device's memory. The innermost axis is first.
  virtual void CopyBox(std::span<const BoxAxis> axes, size_t element_bytes, const void* from, void* to) = 0;
  virtual void CopyMatrices(std::span<const MatrixCopy> copies) = 0;  // None may overlap another's target.
  virtual void FillZeros(void* to, size_t bytes) = 0;
  virtual void Accumulate(Tensor& total, const Tensor& term, bool subtracts) = 0;
};

// A lasting copy of `value` in the memory of `device`, or of the host if that is null. It always has a buffer.
Tensor CopyTo(Device* device, const Tensor& value, std::string_view owner);

}  // namespace sluice::internal
