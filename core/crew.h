// The worker threads behind every ThreadPool. Pools that are made under one affinity mask share a crew, so a process
// has no more workers than CPUs, however many sessions it opens.
//
// Each caller works on its own job, and workers help only as far as there are CPUs that no caller is using.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fork.h"
#include "core/spin_lock.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Those that the calling thread's affinity and the process's control group allow.
int AvailableCpus();

class Crew {
 public:
  // That of the calling thread's affinity. It is never destroyed, but its threads end when the last user has left.
  static Crew& Join();
  void Leave();
  // True in a child that was forked since it was made, which has none of its threads.
  bool is_inherited() const { return fork_depth_ != ForkDepth(); }

  // As ThreadPool::Run, on at most `threads` threads. The caller never waits for a task that no worker has claimed.
  void Run(int threads, int tasks, FunctionRef<void(int)> task);

  // Says as it goes that the calling thread is done computing for now, so that a worker may have its CPU.
  struct RestAtEnd {
    ~RestAtEnd();
  };

 private:
  // A thread that has called Run. It keeps its CPU between the kernels of a run.
  struct alignas(64) Caller {
    std::atomic<int64_t> busy_until = 0;
    std::atomic<int> helpers = 0;  // That it could use.
  };

  struct Job {
    // What idle workers poll has a cache line to itself: the counts of tasks, of those claimed, and of free seats.
    alignas(64) std::atomic<uint64_t> claims = 0;
    const FunctionRef<void(int)>* task = nullptr;
    alignas(64) std::atomic<int> unfinished = 0;
    std::atomic<bool> is_taken = false;
    SpinLock error_lock;
    std::exception_ptr error;
    int failed_task = 0;
  };
  class Calling;

  explicit Crew(const cpu_set_t& affinity);

  void CountCallers(int64_t now);
  Job* TakeJob();
  void Wake(int most);
  static int Claim(Job& job, bool takes_seat);
  static void Perform(Job& job, int first);
  void HelpUntilIdle();
  bool LeavesIfSpare();
  void Work();

  static thread_local Caller* my_caller_;

  const cpu_set_t affinity_;
  const int cpus_, fork_depth_ = ForkDepth();
  std::array<Caller, 64> callers_;
  std::array<Job, 32> jobs_;
  alignas(64) std::atomic<int> callers_used_ = 0, jobs_used_ = 0;
  std::atomic<int> allowed_ = 0, awake_ = 0;  // Workers.

  alignas(64) std::mutex users_mutex_;
  int users_ = 0;
  std::mutex mutex_;  // For the rest.
  std::condition_variable woken_;
  int sleepers_ = 0, tickets_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sluice::internal
