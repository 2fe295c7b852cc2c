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

class Gpu::PinnedDownload final : public Download {
 public:
  explicit PinnedDownload(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}
  ~PinnedDownload() override {
    for (PinnedPool::Piece& piece : pieces_) gpu_->pinned_.GiveBack(std::move(piece));
  }

  void Start(const char* from, size_t bytes) {
    const cudaStream_t stream = gpu_->stream();
    for (bytes_ = 0; bytes_ < bytes;) {
      const size_t count = std::min(PinnedPool::kLargest, bytes - bytes_);
      const PinnedPool::Piece& piece = pieces_.emplace_back(gpu_->pinned_.Take(count));
      Check(cudaMemcpyAsync(piece.memory.get(), from + bytes_, count, cudaMemcpyDeviceToHost, stream), "start a copy");
      Check(cudaEventRecord(piece.idle.get(), stream), "record an event");
      bytes_ += count;
    }
  }

  void Finish(void* to) override {
    for (size_t at = 0; const PinnedPool::Piece& piece : pieces_) {
      Check(cudaEventSynchronize(piece.idle.get()), "finish its work on the GPU");
      std::memcpy(static_cast<char*>(to) + at, piece.memory.get(), std::min(PinnedPool::kLargest, bytes_ - at));
      at += PinnedPool::kLargest;
    }
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  std::vector<PinnedPool::Piece> pieces_;
  size_t bytes_ = 0;
};

Gpu::Gpu(Card card, const GpuOptions& options)
    : Allocator(this),
      card_(std::move(card)),
      uses_tf32_(options.allow_tf32 && card_.major >= 8),
      memory_(static_cast<size_t>(options.memory_fraction * static_cast<double>(card_.total_bytes))) {
  cudaStream_t stream = nullptr;
  // A blocking stream would wait for whatever else in the process uses the default one.
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);

  cublasHandle_t blas = nullptr;
  Check(cublasCreate(&blas), "start");
  libraries_.blas.reset(blas);
  Check(cublasSetStream(blas, stream), "take a stream");
  cudnnHandle_t dnn = nullptr;
  CheckDnnStart(cudnnCreate(&dnn), card_);
  libraries_.dnn.reset(dnn);
  Check(cudnnSetStream(dnn, stream), "take a stream");

  if (options.reserve_memory && !memory_.Reserve()) {
    throw ResourceExhausted("the session asks for ", FormatBytes(memory_.limit()), " at once");
  }
}

Gpu::~Gpu() {
  cudaSetDevice(card_.number);
  cudaStreamSynchronize(stream_.get());
}

cudaStream_t Gpu::stream() const {
  Check(cudaSetDevice(card_.number), "choose a card");
  return stream_.get();
}

void Gpu::WithLibraries(FunctionRef<void(Libraries&)> use) {
  const std::lock_guard guard(libraries_mutex_);
  stream();
  use(libraries_);
}

Buffer* Gpu::Allocate(size_t bytes) { return Allocate(bytes, "", nullptr); }

Tensor Gpu::Allocate(DType dtype, const Shape& shape, std::string_view owner) {
  Tensor tensor = TensorAccess::Allocate(*this, dtype, shape);
  if (TensorAccess::device(tensor)) {
    const std::lock_guard guard(memory_mutex_);
    static_cast<Allocation*>(TensorAccess::buffer(tensor))->owner = owner;
  }
  return tensor;
}

Buffer* Gpu::Allocate(size_t bytes, std::string_view owner, Account account) {
  std::unique_ptr<Allocation> allocation(
      new Allocation{{.bytes = bytes, .allocator = this}, shared_from_this(), std::string(owner), std::move(account)});
  stream();
  const std::lock_guard guard(memory_mutex_);
  allocation->data = memory_.Allocate(bytes);
  if (!allocation->data) throw OutOfMemory(bytes);
  if (allocation->account) *allocation->account += bytes;
  live_.insert(allocation.get());
  return allocation.release();
}

void Gpu::Free(Buffer* buffer) noexcept {
  const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(buffer));  // It may be the last to hold `this`.
  const std::lock_guard guard(memory_mutex_);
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

void Gpu::Upload(const char* from, char* to, size_t bytes) {
  const cudaStream_t queue = stream();
  for (size_t at = 0; at < bytes; at += PinnedPool::kLargest) {
    const size_t count = std::min(PinnedPool::kLargest, bytes - at);
    PinnedPool::Piece piece = pinned_.Take(count);
    std::memcpy(piece.memory.get(), from + at, count);
    Check(cudaMemcpyAsync(to + at, piece.memory.get(), count, cudaMemcpyHostToDevice, queue), "start a copy");
    Check(cudaEventRecord(piece.idle.get(), queue), "record an event");
    pinned_.GiveBack(std::move(piece));
  }
}

// Holds this stream back until `other` has done what it has been given so far.
void Gpu::WaitFor(const Gpu& other) const {
  const cudaStream_t theirs = other.stream();
  const Event reached = NewEvent();
  Check(cudaEventRecord(reached.get(), theirs), "record an event");
  Check(cudaStreamWaitEvent(stream(), reached.get(), 0), "order two cards' work");
}

void Gpu::CopyIn(Device* source, const void* from, void* to, size_t bytes) {
  if (!source) return Upload(static_cast<const char*>(from), static_cast<char*>(to), bytes);
  if (source == this)
    return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream()), "start a copy");
  const Gpu& other = static_cast<Gpu&>(*source);
  WaitFor(other);
  Check(cudaMemcpyPeerAsync(to, card_.number, from, other.card_.number, bytes, stream()), "start a copy between cards");
  other.WaitFor(*this);  // Or it might use `from` again too soon.
}

std::unique_ptr<Download> Gpu::StartDownload(const void* from, size_t bytes) {
  auto download = std::make_unique<PinnedDownload>(shared_from_this());
  download->Start(static_cast<const char*>(from), bytes);
  return download;
}

void Gpu::FillZeros(void* to, size_t bytes) { Check(cudaMemsetAsync(to, 0, bytes, stream()), "clear memory"); }

}  // namespace sluice::internal::gpu
