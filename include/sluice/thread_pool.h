#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

namespace sluice {

// A callable that is borrowed for the length of one call, with no allocation.
template <typename Signature>
class FunctionRef;
template <typename Result, typename... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <typename F>
    requires(!std::is_same_v<F, FunctionRef> && std::is_invocable_r_v<Result, const F&, Args...>)
  FunctionRef(const F& f)
      : callable_(&f), call_([](const void* callable, Args... args) -> Result {
          return (*static_cast<const F*>(callable))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

// The threads that kernels split their work over. Any number of sessions and threads may share one. Workers start on
// first need and sleep when idle. Work is split by its size and the pool's alone, so results repeat bit for bit.
class ThreadPool {
 public:
  // `threads` counts the caller, so 1 starts none. 0 means one for each CPU that affinity and cgroup limits allow.
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `task` with each of [0, tasks), in any order, and returns when all are done. The caller takes part, and does
  // what no worker is free for, so tasks must not wait for each other. Rethrows the error of the lowest task to fail.
  void Run(int tasks, FunctionRef<void(int task)> task);

  // Covers [0, count) with ranges, as many as are worth it for items of about `cost` CPU cycles each.
  void ParallelFor(int64_t count, int64_t cost, FunctionRef<void(int64_t begin, int64_t end)> body) {
    if (static_cast<double>(count) * static_cast<double>(cost) >= 2 * kCyclesWorthATask)
      return Split(count, cost, body);
    if (count > 0) body(0, count);
  }

 private:
  class Workers;
  static constexpr double kCyclesWorthATask = 8000;

  void Split(int64_t count, int64_t cost, FunctionRef<void(int64_t, int64_t)> body);

  int size_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace sluice
