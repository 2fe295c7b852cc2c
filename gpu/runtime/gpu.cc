#include "gpu/runtime/gpu.h"

#include <algorithm>

#include "gpu/runtime/diagnosis.h"
#include "gpu/runtime/run.h"

namespace sluice::internal::gpu {

struct Gpu::Allocation : Buffer {
  std::shared_ptr<Gpu> gpu;
  std::string owner;
  Account account;
};

Gpu::Gpu(Card card, const GpuOptions& options)
    : Allocator(this),
      card_(std::move(card)),
      uses_tf32_(options.allow_tf32 && card_.major >= 8),
      stream_(card_.number),
      memory_(stream_, static_cast<size_t>(options.memory_fraction * static_cast<double>(card_.total_bytes))) {
  cublasLtHandle_t blas = nullptr;
  Check(cublasLtCreate(&blas), "start");
  blas_.reset(blas);
  cudnnHandle_t dnn = nullptr;
  CheckDnnStart(cudnnCreate(&dnn), card_);
  dnn_.reset(dnn);
  stream_.Now([&](cudaStream_t stream) { Check(cudnnSetStream(dnn, stream), "take a stream"); });

  if (options.reserve_memory && !memory_.Reserve()) {
    throw ResourceExhausted("the session asks for ", FormatBytes(memory_.limit()), " at once");
  }
}

Gpu::~Gpu() {
  if (!CudaIsUsable()) return;
  cudaSetDevice(card_.number);
  stream_.FlushAndForget();
  const auto no_capture = HoldOffCaptures();
  cudaDeviceSynchronize();
  plans_.clear();
  spare_notes_.clear();
  dnn_.reset();
  blas_.reset();
}

std::shared_ptr<void> Gpu::FindPlan(const Signature& problem, FunctionRef<std::shared_ptr<void>()> make) {
  constexpr size_t kMostPlans = 4096;  // For a server that sees ever new shapes.
  const Stream::Lock lock = stream_.Hold();
  if (const auto found = plans_.find(problem.bytes()); found != plans_.end()) return found->second;
  if (plans_.size() >= kMostPlans) {
    stream_.Wait();
    stream_.FlushAndForget();
    std::erase_if(plans_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  stream_.MakeCurrent();
  return plans_.emplace(problem.bytes(), make()).first->second;
}

bool Gpu::IsLasting(const Tensor& tensor) {
  return !static_cast<const Allocation*>(TensorAccess::buffer(tensor))->account;
}

Buffer* Gpu::Allocate(size_t bytes) { return Allocate(bytes, "", nullptr); }

Tensor Gpu::Allocate(DType dtype, const Shape& shape, std::string_view owner) {
  Tensor tensor = TensorAccess::Allocate(*this, dtype, shape);
  if (TensorAccess::device(tensor)) {
    const Stream::Lock lock = stream_.Hold();
    static_cast<Allocation*>(TensorAccess::buffer(tensor))->owner = owner;
  }
  return tensor;
}

Buffer* Gpu::Allocate(size_t bytes, std::string_view owner, Account account) {
  std::unique_ptr<Allocation> allocation(
      new Allocation{{.bytes = bytes, .allocator = this}, shared_from_this(), std::string(owner), std::move(account)});
  const Stream::Lock lock = stream_.Hold();
  allocation->data = memory_.Allocate(bytes);
  if (!allocation->data) throw OutOfMemory(bytes);
  if (allocation->account) *allocation->account += bytes;
  live_.insert(allocation.get());
  return allocation.release();
}

void Gpu::Free(Buffer* buffer) noexcept {
  const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(buffer));  // It may be the last to hold `this`.
  const Stream::Lock lock = stream_.Hold();
  live_.erase(allocation.get());
  if (allocation->account) *allocation->account -= allocation->bytes;
  memory_.Free(static_cast<char*>(allocation->data));
}

Error Gpu::OutOfMemory(size_t bytes) const {
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  std::string message =
      StrCat(Describe(card_), " has no room for a tensor of ", FormatBytes(bytes), ". This session holds ",
             FormatBytes(memory_.held()), ", of which tensors use ", FormatBytes(memory_.in_use()),
             "; other processes, sessions and CUDA itself hold ",
             FormatBytes(total - std::min(total, free + memory_.held())), "; and ", FormatBytes(free), " is free.");
  if (memory_.limit() < card_.total_bytes) {
    message += StrCat(" The session's memory fraction limits it to ", FormatBytes(memory_.limit()), ".");
  }
  std::vector<const Allocation*> largest(std::min<size_t>(live_.size(), 5));
  std::ranges::partial_sort_copy(live_, largest, std::greater(), &Buffer::bytes, &Buffer::bytes);
  for (const Allocation* tensor : largest) {
    message += StrCat(tensor == largest[0] ? " The largest live tensors are " : ", ", tensor->owner, " (",
                      FormatBytes(tensor->bytes), tensor == largest.back() ? ")." : ")");
  }
  return ResourceExhausted(message, " Try a smaller batch, accumulate_n aggregation, or another card.");
}

std::unique_ptr<DeviceRun> Gpu::BeginRun(size_t limit) { return std::make_unique<GpuRun>(*this, limit); }

// Holds this stream back until `other` has done what it has been given so far.
void Gpu::WaitFor(Gpu& other) {
  Event reached;
  other.stream_.Now([&](cudaStream_t theirs) {
    reached = NewEvent();
    Check(cudaEventRecord(reached.get(), theirs), "record an event");
  });
  stream_.Now([&](cudaStream_t ours) { Check(cudaStreamWaitEvent(ours, reached.get(), 0), "order two cards' work"); });
}

void Gpu::CopyIn(Device* source, const void* from, void* to, size_t bytes) {
  if (!source) return stream_.Upload(from, to, bytes);
  if (source == this) return CopyMatrices(std::array{MatrixCopy{from, to, static_cast<int64_t>(bytes)}});
  Gpu& other = static_cast<Gpu&>(*source);
  WaitFor(other);
  stream_.Now([&](cudaStream_t stream) {
    Check(cudaMemcpyPeerAsync(to, card_.number, from, other.card_.number, bytes, stream), "start a copy between cards");
  });
  other.WaitFor(*this);  // Or it might use `from` again too soon.
}

std::unique_ptr<Download> Gpu::StartDownload(const void* from, void* to, size_t bytes) {
  return stream_.StartDownload(from, to, bytes);
}

}  // namespace sluice::internal::gpu
