// A forked child has only the thread that forked it. A lock that another thread held then stays held for good.
#pragma once

#include <atomic>

namespace sluice::internal {

// How many forks lie between this process and the one that loaded the library.
int ForkDepth();
// Whether this process, or one that it comes from, was forked in the middle of a BusyScope.
bool WasForkedWhileBusy();

// Marks work that takes locks. Throws kFailedPrecondition if WasForkedWhileBusy, where that work might never end.
class BusyScope {
 public:
  BusyScope();
  BusyScope(const BusyScope&) = delete;
  BusyScope& operator=(const BusyScope&) = delete;
  ~BusyScope() { count_.fetch_sub(1, std::memory_order_release); }

 private:
  std::atomic<int>& count_;
};

}  // namespace sluice::internal
