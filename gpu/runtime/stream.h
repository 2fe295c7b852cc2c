#pragma once

#include <exception>

#include "core/device.h"
#include "gpu/runtime/replays.h"
#include "gpu/runtime/staging.h"
#include "sluice/thread_pool.h"

namespace sluice::internal::gpu {

// The bytes of all that a command depends on.
class Signature {
 public:
  template <typename... Ts>
  explicit Signature(const Ts&... parts) {
    (Add(parts), ...);
  }

  template <typename T>
  void Add(T part) {
    static_assert(std::is_trivially_copyable_v<T>);
    // Stray padding can only make equal commands look different.
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&part);
#endif
    AddBytes({reinterpret_cast<const char*>(&part), sizeof part});
  }
  void AddBytes(std::string_view bytes) { bytes_ += bytes; }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Small pieces of work that gather to become one launch.
class Batch {
 public:
  virtual ~Batch() = default;
  // Launches what it has gathered.
  virtual void Close() = 0;
};

// A card's queue of work. Commands are held back until the host needs a result or many have gathered, so that they can
// go to the card as one graph. Any thread may call it.
//
// Once a command has failed, what the card's memory holds is unknown, and every later call throws the same error.
class Stream {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  explicit Stream(int card);
  ~Stream();

  // Keeps other threads out.
  Lock Hold() { return Lock(mutex_); }
  // Makes the card current on this thread, for a call to a library that takes no stream.
  void MakeCurrent() const;

  void Launch(const Signature& signature, Command command);
  // For a call that may be refused, which its caller must know at once.
  void LaunchNow(FunctionRef<void(cudaStream_t)> launch);
  // The batch that is gathering if it is a B, and otherwise a new one. Any other work closes it. Hold the lock.
  template <typename B, typename... Arguments>
  B& Gathering(Arguments&... arguments) {
    if (B* batch = dynamic_cast<B*>(batch_.get())) return *batch;
    CloseBatch();
    return static_cast<B&>(*(batch_ = std::make_unique<B>(arguments...)));
  }
  void CloseBatch();

  void Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);
  void Clear(void* to, size_t bytes);
  void Upload(const void* from, void* to, size_t bytes);
  std::unique_ptr<Download> StartDownload(const void* from, void* to, size_t bytes);

  // Hands the card all that is held back, and then lets `use` give it more directly.
  void Now(FunctionRef<void(cudaStream_t)> use);
  // Waits until all the work is done.
  void Wait(bool ends_run = false);
  // Has the next Wait call `poll` now and then, which throws if the work will never end.
  void PollWhileWaiting(std::function<void()> poll);
  // For before memory goes back to the driver.
  void FlushAndForget() noexcept;

  DeviceWork work();

 private:
  class StagedDownload;

  void CheckUsable() const;
  void Add(const Signature& signature, Command command);
  void Flush();
  char* Stage(size_t bytes);
  // Remembers the failure, if there is one.
  void Attempt(FunctionRef<void()> work);

  const int card_;
  std::recursive_mutex mutex_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Staging staging_;
  Replays replays_;

  std::unique_ptr<Batch> batch_;
  std::vector<Command> commands_;
  std::string signature_;
  bool is_busy_ = false;
  std::function<void()> poll_;
  std::exception_ptr failure_;
  DeviceWork work_;
};

}  // namespace sluice::internal::gpu
