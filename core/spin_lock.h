#pragma once

#include <sched.h>

#include <atomic>

namespace sluice::internal {

// For a few instructions' worth of work that is almost never contended. It costs half of what a mutex does.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace sluice::internal
