#include "gpu/runtime/run.h"

#include <algorithm>

namespace sluice::internal::gpu {

GpuRun::GpuRun(Gpu& gpu, size_t limit) : DeviceRun(&gpu), gpu_(gpu), limit_(limit) {
  gpu.stream();
  pinned_ = gpu.pinned_.Take(sizeof(IndexCheck::Note));
  *note() = {};
}

GpuRun::~GpuRun() {
  // Kernels that could still write the note keep the piece busy.
  cudaSetDevice(gpu_.card_.number);
  cudaEventRecord(pinned_.idle.get(), gpu_.stream_.get());
  gpu_.pinned_.GiveBack(std::move(pinned_));
}

Buffer* GpuRun::Allocate(size_t bytes) {
  if (limit_ && *held_ + bytes > limit_) {
    throw ResourceExhausted("a tensor of ", bytes, " bytes would take the run past its memory limit of ", limit_,
                            " bytes; it holds ", held_->load());
  }
  Buffer* buffer = gpu_.Allocate(bytes, owner, held_);
  peak_ = std::max(peak_, held_->load());
  return buffer;
}

void GpuRun::CheckKernels() const {
  if (!note()->node) return;
  // A later kernel may be writing it.
  Check(cudaStreamSynchronize(gpu_.stream()), "finish its work on the GPU");
  const auto [node, index, limit] = *note();
  throw InvalidArgument(node->Describe(), ": the index ", index, " is not in [0, ", limit, ")");
}

void GpuRun::Finish() {
  Check(cudaStreamSynchronize(gpu_.stream()), "finish its work on the GPU");
  CheckKernels();
}

}  // namespace sluice::internal::gpu
