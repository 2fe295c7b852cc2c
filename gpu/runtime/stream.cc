#include "gpu/runtime/stream.h"

#include <cstring>
#include <thread>

namespace sluice::internal::gpu {
namespace {

// The card can start on a long loop while the host is still going through it.
constexpr size_t kMostHeldBack = 2048;

}  // namespace

class Stream::StagedDownload final : public Download {
 public:
  StagedDownload(Stream& stream, Staging::Arrival arrival) : stream_(stream), arrival_(arrival) {
    if (arrival_.staged) stream_.staging_.Expect(arrival_);
  }
  ~StagedDownload() override {
    const Lock lock = stream_.Hold();
    stream_.staging_.Cancel(arrival_);
  }

  void Finish() override {
    const Lock lock = stream_.Hold();
    if (arrival_.staged) stream_.Wait();
  }

 private:
  Stream& stream_;
  Staging::Arrival arrival_;
};

Stream::Stream(int card) : card_(card) {
  cudaStream_t stream = nullptr;
  // A blocking stream would wait for whatever else in the process uses the default one.
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  stream_.reset(stream);
  staging_.Reset();
}

Stream::~Stream() {
  if (CudaIsUsable()) cudaStreamSynchronize(stream_.get());
}

void Stream::CheckUsable() const {
  CheckCudaIsUsable();
  if (failure_) std::rethrow_exception(failure_);
}

void Stream::MakeCurrent() const {
  CheckCudaIsUsable();
  Check(cudaSetDevice(card_), "choose a card");
}

void Stream::Attempt(FunctionRef<void()> work) {
  CheckUsable();
  try {
    work();
  } catch (const Error& error) {
    if (!failure_)
      failure_ = std::make_exception_ptr(error.WithContext("the session's GPU has failed, so make a new session"));
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  CheckUsable();
}

void Stream::CloseBatch() {
  if (const std::unique_ptr<Batch> batch = std::move(batch_)) Attempt([&] { batch->Close(); });
}

void Stream::Add(const Signature& signature, Command command) {
  const Lock lock = Hold();
  CheckUsable();
  CloseBatch();
  const size_t length = signature.bytes().size();
  signature_.append(reinterpret_cast<const char*>(&length), sizeof length).append(signature.bytes());
  commands_.push_back(std::move(command));
  if (commands_.size() >= kMostHeldBack) Flush();
}

void Stream::Flush() {
  CloseBatch();
  if (commands_.empty()) return;
  is_busy_ = true;
  Attempt([&] {
    MakeCurrent();
    work_.submissions += replays_.Issue(stream_.get(), signature_, commands_);
  });
  commands_.clear();
  signature_.clear();
}

void Stream::Launch(const Signature& signature, Command command) {
  const Lock lock = Hold();
  Add(signature, std::move(command));
  ++work_.launches;
}

void Stream::LaunchNow(FunctionRef<void(cudaStream_t)> launch) {
  const Lock lock = Hold();
  Now(launch);
  ++work_.launches;
}

void Stream::Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  Add(Signature(&cudaMemcpyAsync, to, from, bytes, kind),
      [=](cudaStream_t stream) { Check(cudaMemcpyAsync(to, from, bytes, kind, stream), "start a copy"); });
}

void Stream::Clear(void* to, size_t bytes) {
  Add(Signature(&cudaMemsetAsync, to, bytes),
      [=](cudaStream_t stream) { Check(cudaMemsetAsync(to, 0, bytes, stream), "clear memory"); });
}

// The batch is closed first, since closing it may wait, and so take back what has been staged.
char* Stream::Stage(size_t bytes) {
  CheckUsable();
  CloseBatch();
  char* staged = staging_.Take(bytes);
  for (; !staged; staged = staging_.Take(bytes)) Wait();
  return staged;
}

void Stream::Upload(const void* from, void* to, size_t bytes) {
  const Lock lock = Hold();
  if (bytes <= Staging::kLargestCopy)
    return Copy(to, std::memcpy(Stage(bytes), from, bytes), bytes, cudaMemcpyHostToDevice);
  Now([&](cudaStream_t stream) { Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "copy"); });
  Wait();
}

std::unique_ptr<Download> Stream::StartDownload(const void* from, void* to, size_t bytes) {
  const Lock lock = Hold();
  char* const staged = bytes <= Staging::kLargestCopy ? Stage(bytes) : nullptr;
  if (staged) {
    Copy(staged, from, bytes, cudaMemcpyDeviceToHost);
  } else {
    Wait();  // The driver's own wait would not be polled.
    Now([&](cudaStream_t stream) { Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "copy"); });
    Wait();
  }
  return std::make_unique<StagedDownload>(*this, Staging::Arrival{staged, to, bytes});
}

void Stream::Now(FunctionRef<void(cudaStream_t)> use) {
  const Lock lock = Hold();
  CheckUsable();
  Flush();
  MakeCurrent();
  is_busy_ = true;
  ++work_.submissions;
  use(stream_.get());
}

void Stream::Wait(bool ends_run) {
  const Lock lock = Hold();
  Flush();
  Attempt([&] {
    MakeCurrent();
    while (poll_ && cudaStreamQuery(stream_.get()) == cudaErrorNotReady) {
      cudaGetLastError();  // "Not ready" is no failure of the next launch.
      poll_();
      std::this_thread::yield();
    }
    if (is_busy_) Check(cudaStreamSynchronize(stream_.get()), "finish its work on the GPU");
    work_.waits += std::exchange(is_busy_, false);
    poll_ = nullptr;
    if (staging_.Reset(ends_run)) replays_.Forget();
  });
}

void Stream::PollWhileWaiting(std::function<void()> poll) {
  const Lock lock = Hold();
  poll_ = std::move(poll);
}

void Stream::FlushAndForget() noexcept {
  const Lock lock = Hold();
  try {
    Flush();
  } catch (const std::exception&) {
    batch_.reset();  // The next call reports it.
  }
  replays_.Forget();
}

DeviceWork Stream::work() {
  const Lock lock = Hold();
  return work_;
}

}  // namespace sluice::internal::gpu
