#include "gpu/runtime/run.h"

#include <algorithm>

namespace sluice::internal::gpu {

GpuRun::GpuRun(Gpu& gpu, size_t limit) : DeviceRun(&gpu), gpu_(gpu), limit_(limit), work_before_(gpu.stream().work()) {
  const Stream::Lock lock = gpu.stream().Hold();
  gpu.stream().MakeCurrent();
  if (gpu.spare_notes_.empty()) gpu.spare_notes_.push_back(Pin(sizeof(IndexCheck::Note)));
  pinned_ = std::move(gpu.spare_notes_.back());
  gpu.spare_notes_.pop_back();
  *note() = {};
}

GpuRun::~GpuRun() {
  const Stream::Lock lock = gpu_.stream().Hold();
  try {
    gpu_.stream().Wait(/*ends_run=*/true);  // Kernels could still write the note.
  } catch (const std::exception&) {
    // The stream has failed for good, so no run will read the note again.
  }
  gpu_.spare_notes_.push_back(std::move(pinned_));
}

DeviceWork GpuRun::work() const {
  const DeviceWork now = gpu_.stream().work();
  return {now.launches - work_before_.launches, now.submissions - work_before_.submissions,
          now.waits - work_before_.waits};
}

Tensor GpuRun::Derived(const Tensor& source, const Dims& form, FunctionRef<Tensor()> make) {
  if (!Gpu::IsLasting(source)) return make();
  for (auto [at, end] = derived_.equal_range(source.data()); at != end; ++at) {
    if (at->second.source.shape() == source.shape() && at->second.form == form) return at->second.result;
  }
  return derived_.emplace(source.data(), Derivation{source, make(), form})->second.result;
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
  gpu_.stream().Wait();
  const auto [node, index, limit] = *note();
  throw InvalidArgument(node->Describe(), ": the index ", index, " is not in [0, ", limit, ")");
}

void GpuRun::Finish() {
  gpu_.stream().Wait();
  CheckKernels();
}

}  // namespace sluice::internal::gpu
