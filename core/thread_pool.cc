#include "sluice/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

#include "core/float_mode.h"
#include "core/fork.h"
#include "core/spin_lock.h"

namespace sluice {
namespace {

constexpr int kMaxThreads = 1024;
// Long enough to bridge the serial steps between the kernels of a run, since waking a thread takes tens of
// microseconds.
constexpr std::chrono::microseconds kSpinTime(300);

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// The CPUs' worth of time that the process's control group allows, or 0 if it has no limit.
int CgroupCpus() {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : 0;
}

int AvailableCpus() {
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : static_cast<int>(std::thread::hardware_concurrency());
  static const int limit = CgroupCpus();
  return std::max(1, limit > 0 ? std::min(cpus, limit) : cpus);
}

}  // namespace

// Runs one job at a time. The caller never waits for a task that no worker has claimed, so the job finishes even if the
// workers are descheduled.
class ThreadPool::Workers {
 public:
  explicit Workers(int count) : count_(count) {}

  ~Workers() {
    stopping_ = true;
    Wake();
    ForgetThreadsOfParent();
  }

  // False if the workers are busy with another job.
  bool TryRun(int tasks, FunctionRef<void(int)> task) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    ForgetThreadsOfParent();
    if (!threads_) Start();
    task_ = &task;
    unfinished_.store(tasks, std::memory_order_relaxed);
    claims_.store(static_cast<uint64_t>(tasks) << 32 | 1);  // The caller takes task 0, to keep its part in its cache.
    if (sleepers_.load() > 0) Wake();
    Perform(0);
    Drain();
    // A worker that takes longer than this has probably lost its core, perhaps to this very thread.
    constexpr int kSpinsBeforeYielding = 2000;
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; ++spins) {
      if (spins < kSpinsBeforeYielding) {
        Pause();
      } else {
        Yield();
      }
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  static bool HasUnclaimed(uint64_t claims) { return static_cast<uint32_t>(claims) < claims >> 32; }
  static void Yield() { sched_yield(); }

  // A forked child has no such threads to join, and a std::thread can't be destroyed without that.
  void ForgetThreadsOfParent() {
    if (fork_depth_ == internal::ForkDepth()) return;
    fork_depth_ = internal::ForkDepth();
    std::ignore = threads_.release();
    sleepers_ = 0;
  }

  void Start() {
    threads_ = std::make_unique<std::vector<std::jthread>>();
    try {
      for (int i = 0; i < count_; ++i) threads_->emplace_back([this] { Work(); });
    } catch (const std::system_error&) {
      return;  // Fewer threads give the same results.
    }
  }

  void Wake() {
    wakeups_.fetch_add(1);
    wakeups_.notify_all();
  }

  void Perform(int index) {
    try {
      (*task_)(index);
    } catch (...) {
      const std::lock_guard guard(error_lock_);
      if (!error_ || index < failed_task_) {
        error_ = std::current_exception();
        failed_task_ = index;
      }
    }
    unfinished_.fetch_sub(1, std::memory_order_release);
  }

  void Drain() {
    for (uint64_t claims = claims_.load(); HasUnclaimed(claims);) {
      if (!claims_.compare_exchange_weak(claims, claims + 1)) continue;
      Perform(static_cast<int>(static_cast<uint32_t>(claims)));
      claims = claims_.load();
    }
  }

  bool SpinForWork() const {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int i = 0; i < 128; ++i) {
        if (HasUnclaimed(claims_.load(std::memory_order_relaxed))) return true;
        Pause();
      }
    } while (!stopping_ && std::chrono::steady_clock::now() < deadline);
    return false;
  }

  void Work() {
    const internal::FlushSubnormals flush;
    while (!stopping_) {
      Drain();
      if (SpinForWork()) continue;
      const uint32_t seen = wakeups_.load();
      sleepers_.fetch_add(1);
      if (!HasUnclaimed(claims_.load()) && !stopping_) wakeups_.wait(seen);
      sleepers_.fetch_sub(1);
    }
  }

  const int count_;
  int fork_depth_ = internal::ForkDepth();
  internal::SpinLock error_lock_;
  std::exception_ptr error_;
  int failed_task_ = 0;
  std::atomic<bool> busy_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<uint32_t> wakeups_ = 0;

  // What idle workers poll has a cache line to itself.
  alignas(64) std::atomic<uint64_t> claims_ = 0;  // The number of tasks, above the number claimed.
  const FunctionRef<void(int)>* task_ = nullptr;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::unique_ptr<std::vector<std::jthread>> threads_;  // Last, so that they are joined first.
};

ThreadPool::ThreadPool(int threads) : size_(std::min(threads > 0 ? threads : AvailableCpus(), kMaxThreads)) {
  if (size_ > 1) workers_ = std::make_unique<Workers>(size_ - 1);
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::Run(int tasks, FunctionRef<void(int)> task) {
  if (tasks > 1 && workers_ && workers_->TryRun(tasks, task)) return;
  for (int i = 0; i < tasks; ++i) task(i);
}

void ThreadPool::Split(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body) {
  // One range a thread keeps each thread on the same data from kernel to kernel. Long jobs get more, to balance.
  constexpr double kCyclesWorthBalancing = 2e6;
  const double cycles = static_cast<double>(count) * static_cast<double>(cost);
  const int most = size_ > 1 && cycles > kCyclesWorthBalancing * size_ ? 4 * size_ : size_;
  const int tasks = static_cast<int>(std::min({cycles / kCyclesWorthATask, 1.0 * most, static_cast<double>(count)}));
  // Long ranges start on a multiple of 16, so that vector loops stay aligned and share no cache line.
  const int64_t unit = count / tasks >= 256 ? 16 : 1, units = count / unit;
  const auto start = [&](int task) {
    return task == tasks ? count : (units / tasks * task + std::min<int64_t>(task, units % tasks)) * unit;
  };
  Run(tasks, [&](int task) { body(start(task), start(task + 1)); });
}

}  // namespace sluice
