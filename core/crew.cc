#include "core/crew.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <span>
#include <utility>

#include "core/float_mode.h"

namespace sluice::internal {
namespace {

// In nanoseconds. Spinning bridges the serial steps between the kernels of a run, since waking a thread takes tens of
// microseconds. Past the first of these, it gives way to any other process that wants the CPU.
constexpr int64_t kSpinAlone = 50'000, kSpinTime = 300'000;
// A caller that has started no job for this long is taken to be waiting for something.
constexpr int64_t kBusyTime = 2'000'000;
constexpr int64_t kTimeBetweenCounts = 50'000;

// The fields of Job::claims.
constexpr int kSeatBits = 12, kTaskBits = 26;
constexpr uint64_t kOneClaim = 1 << kSeatBits;
int SeatsOf(uint64_t claims) { return static_cast<int>(claims % kOneClaim); }
int ClaimedOf(uint64_t claims) { return static_cast<int>((claims >> kSeatBits) % (1 << kTaskBits)); }
int TasksOf(uint64_t claims) { return static_cast<int>(claims >> (kSeatBits + kTaskBits)); }

int64_t Now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void RaiseTo(std::atomic<int>& count, int least) {
  for (int seen = count.load(std::memory_order_relaxed); seen < least && !count.compare_exchange_weak(seen, least);) {
  }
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

// Empty if the machine has more CPUs than that can name.
cpu_set_t Affinity() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) CPU_ZERO(&allowed);
  return allowed;
}

// Whether this thread is a worker, or is inside Run already.
thread_local bool is_counted = false;

}  // namespace

int AvailableCpus() {
  const cpu_set_t allowed = Affinity();
  const int cpus =
      CPU_COUNT(&allowed) > 0 ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  static const int limit = CgroupCpus();
  return std::max(1, limit > 0 ? std::min(cpus, limit) : cpus);
}

thread_local Crew::Caller* Crew::my_caller_ = nullptr;

// Counts the calling thread as busy. Threads that happen to share a Caller are undercounted, which costs only speed.
class Crew::Calling {
 public:
  Calling(Crew& crew, int helpers) {
    if (std::exchange(is_counted, true)) return;
    static std::atomic<unsigned> threads_seen = 0;
    thread_local const int index = static_cast<int>(threads_seen++ % std::tuple_size_v<decltype(callers_)>);
    thread_local int64_t next_count = 0;
    start_ = Now();
    caller_ = &crew.callers_[index];
    caller_->busy_until.store(std::numeric_limits<int64_t>::max(), std::memory_order_relaxed);
    const bool is_news =
        std::exchange(my_caller_, caller_) != caller_ || caller_->helpers.load(std::memory_order_relaxed) != helpers;
    if (!is_news && start_ < next_count) return;
    next_count = start_ + kTimeBetweenCounts;
    caller_->helpers.store(helpers, std::memory_order_relaxed);
    RaiseTo(crew.callers_used_, index + 1);
    crew.CountCallers(start_);
  }
  Calling(const Calling&) = delete;
  Calling& operator=(const Calling&) = delete;
  ~Calling() {
    if (!caller_) return;
    caller_->busy_until.store(start_ + kBusyTime, std::memory_order_relaxed);
    is_counted = false;
  }

 private:
  Caller* caller_ = nullptr;
  int64_t start_ = 0;
};

Crew::Crew(const cpu_set_t& affinity) : affinity_(affinity), cpus_(AvailableCpus()) {}

Crew& Crew::Join() {
  // A forked child starts a list of its own, since a thread of the parent may have held this one's lock.
  struct List {
    const int fork_depth = ForkDepth();
    std::mutex mutex;
    std::vector<Crew*> crews;
    List* const parents;
  };
  static std::atomic<List*> current = nullptr;
  List* list = current.load();
  if (!list || list->fork_depth != ForkDepth()) {
    std::unique_ptr<List> fresh(new List{.parents = list});
    if (current.compare_exchange_strong(list, fresh.get())) list = fresh.release();
  }
  const cpu_set_t affinity = Affinity();
  const std::lock_guard guard(list->mutex);
  auto found =
      std::ranges::find_if(list->crews, [&](const Crew* crew) { return CPU_EQUAL(&crew->affinity_, &affinity); });
  Crew& crew = found != list->crews.end() ? **found : *list->crews.emplace_back(new Crew(affinity));
  const std::lock_guard users_guard(crew.users_mutex_);
  ++crew.users_;
  return crew;
}

void Crew::Leave() {
  const std::lock_guard users_guard(users_mutex_);
  if (--users_ > 0) return;
  std::unique_lock lock(mutex_);
  stopping_ = true;
  allowed_ = 0;
  woken_.notify_all();
  lock.unlock();
  threads_.clear();
  stopping_ = false;
  awake_ = sleepers_ = tickets_ = 0;
  for (Caller& caller : callers_) caller.helpers = 0;
}

Crew::RestAtEnd::~RestAtEnd() {
  if (my_caller_ && !is_counted) std::exchange(my_caller_, nullptr)->busy_until.store(0, std::memory_order_relaxed);
}

void Crew::CountCallers(int64_t now) {
  int busy = 0, wanted = 0;
  for (const Caller& caller : std::span(callers_).first(callers_used_.load(std::memory_order_relaxed))) {
    if (caller.busy_until.load(std::memory_order_relaxed) <= now) continue;
    ++busy;
    wanted += caller.helpers.load(std::memory_order_relaxed);
  }
  const int allowed = std::clamp(cpus_ - busy, 0, wanted);
  if (allowed_.load(std::memory_order_relaxed) != allowed) allowed_.store(allowed, std::memory_order_relaxed);
}

Crew::Job* Crew::TakeJob() {
  for (int i = 0; i < std::ssize(jobs_); ++i) {
    if (jobs_[i].is_taken.load(std::memory_order_relaxed) ||
        jobs_[i].is_taken.exchange(true, std::memory_order_acquire))
      continue;
    RaiseTo(jobs_used_, i + 1);
    return &jobs_[i];
  }
  return nullptr;
}

void Crew::Wake(int most) {
  const std::lock_guard guard(mutex_);
  for (; most > 0 && awake_ < allowed_; --most) {
    if (sleepers_ == 0 && std::ssize(threads_) + 1 >= cpus_) return;  // The rest are on their way to sleep.
    ++awake_;
    if (sleepers_ > 0) {
      --sleepers_;
      ++tickets_;
      woken_.notify_one();
      continue;
    }
    try {
      threads_.emplace_back([this] { Work(); });
    } catch (const std::exception&) {
      --awake_;
      return;  // Fewer threads give the same results.
    }
  }
}

void Crew::Run(int threads, int tasks, FunctionRef<void(int)> task) {
  const Calling calling(*this, threads - 1);
  Job* const job = allowed_.load(std::memory_order_relaxed) > 0 && tasks < 1 << kTaskBits ? TakeJob() : nullptr;
  if (!job) {
    for (int i = 0; i < tasks; ++i) task(i);
    return;
  }
  job->task = &task;
  job->unfinished.store(tasks, std::memory_order_relaxed);
  // The caller takes task 0, to keep its part in its cache.
  job->claims.store(static_cast<uint64_t>(tasks) << (kSeatBits + kTaskBits) | kOneClaim | (threads - 1),
                    std::memory_order_release);
  if (awake_.load(std::memory_order_relaxed) < allowed_.load(std::memory_order_relaxed)) Wake(tasks - 1);
  Perform(*job, 0);
  // A worker that takes longer than this has probably lost its CPU, perhaps to this very thread.
  constexpr int kSpinsBeforeYielding = 2000;
  for (int spins = 0; job->unfinished.load(std::memory_order_acquire) > 0; spins += spins < kSpinsBeforeYielding) {
    if (spins < kSpinsBeforeYielding) {
      Pause();
    } else {
      sched_yield();
    }
  }
  const std::exception_ptr error = std::exchange(job->error, nullptr);
  job->is_taken.store(false, std::memory_order_release);
  if (error) std::rethrow_exception(error);
}

// Returns -1 if there is no task, or no seat.
int Crew::Claim(Job& job, bool takes_seat) {
  uint64_t claims = job.claims.load(std::memory_order_relaxed);
  while (ClaimedOf(claims) < TasksOf(claims) && SeatsOf(claims) >= takes_seat) {
    if (job.claims.compare_exchange_weak(claims, claims + kOneClaim - takes_seat, std::memory_order_acquire))
      return ClaimedOf(claims);
  }
  return -1;
}

// The next task is claimed while this one is unfinished, so that the job can't have made way for another.
void Crew::Perform(Job& job, int first) {
  for (int index = first; index >= 0; job.unfinished.fetch_sub(1, std::memory_order_release)) {
    try {
      (*job.task)(index);
    } catch (...) {
      const std::lock_guard guard(job.error_lock);
      if (!job.error || index < job.failed_task) {
        job.error = std::current_exception();
        job.failed_task = index;
      }
    }
    index = Claim(job, /*takes_seat=*/false);
  }
}

bool Crew::LeavesIfSpare() {
  int awake = awake_.load(std::memory_order_relaxed);
  return awake > allowed_.load(std::memory_order_relaxed) && awake_.compare_exchange_strong(awake, awake - 1);
}

void Crew::HelpUntilIdle() {
  constexpr int kPollsBetweenClocks = 64;
  for (int64_t idle_since = 0; !LeavesIfSpare();) {
    bool helped = false;
    for (int poll = 0; poll < kPollsBetweenClocks && !helped; ++poll) {
      for (Job& job : std::span(jobs_).first(jobs_used_.load(std::memory_order_relaxed))) {
        const int index = Claim(job, /*takes_seat=*/true);
        Perform(job, index);
        helped |= index >= 0;
      }
      if (!helped) Pause();
    }
    const int64_t now = helped ? 0 : Now();
    if (helped || idle_since == 0) idle_since = now;
    if (now - idle_since > kSpinTime) return void(--awake_);
    if (now - idle_since > kSpinAlone) sched_yield();
  }
}

void Crew::Work() {
  const FlushSubnormals flush;
  is_counted = true;
  sched_setaffinity(0, sizeof affinity_, &affinity_);  // The thread that started this one may have another.
  for (;;) {
    HelpUntilIdle();
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, [&] { return tickets_ > 0 || stopping_; });
    if (stopping_) return;
    --tickets_;
  }
}

}  // namespace sluice::internal
