#include "sluice/thread_pool.h"

#include <algorithm>

#include "core/crew.h"
#include "core/task_watch.h"

namespace sluice {
namespace {

using internal::Crew;
using internal::TaskWatch;

constexpr int kMaxThreads = 1024;

thread_local const TaskWatch::Runner* watcher = nullptr;

}  // namespace

TaskWatch::TaskWatch(Runner run) : run_(run), outer_(std::exchange(watcher, &run_)) {}
TaskWatch::~TaskWatch() { watcher = outer_; }

// A pool's share in a crew.
class ThreadPool::Workers {
 public:
  ~Workers() {
    if (!crew_.load()->is_inherited()) crew_.load()->Leave();
  }

  Crew& crew() {
    Crew* crew = crew_.load(std::memory_order_acquire);
    if (!crew->is_inherited()) return *crew;
    Crew& own = Crew::Join();
    if (!crew_.compare_exchange_strong(crew, &own)) own.Leave();
    return *crew_.load();
  }

 private:
  std::atomic<Crew*> crew_ = &Crew::Join();
};

ThreadPool::ThreadPool(int threads) : size_(std::min(threads > 0 ? threads : internal::AvailableCpus(), kMaxThreads)) {
  if (size_ > 1) workers_ = std::make_unique<Workers>();
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::Run(int tasks, FunctionRef<void(int)> task) {
  if (tasks > 1 && workers_) return watcher ? (*watcher)(tasks, task) : workers_->crew().Run(size_, tasks, task);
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
