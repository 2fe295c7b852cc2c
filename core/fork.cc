#include "core/fork.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr int kCounterBits = 6;

struct alignas(64) Counter {
  std::atomic<int> busy = 0;
};

std::array<Counter, 1 << kCounterBits> counters;

// These change only in a new child, which has one thread.
int fork_depth = 0;
bool forked_while_busy = false;

[[maybe_unused]] const int registered = ::pthread_atfork(nullptr, nullptr, [] {
  ++fork_depth;
  forked_while_busy |= std::ranges::any_of(counters, [](const Counter& counter) { return counter.busy > 0; });
});

// Threads have stacks of their own, so choosing by an address there keeps them off each other's cache lines.
std::atomic<int>& CounterNear(const void* on_stack) {
  const uint64_t region = reinterpret_cast<uintptr_t>(on_stack) >> 20;
  return counters[region * 0x9E3779B97F4A7C15 >> (64 - kCounterBits)].busy;
}

}  // namespace

int ForkDepth() { return fork_depth; }
bool WasForkedWhileBusy() { return forked_while_busy; }

BusyScope::BusyScope() : count_(CounterNear(this)) {
  if (forked_while_busy) {
    throw FailedPrecondition("this process was forked while another thread was running a session or building a graph, ",
                             "so it can do neither; fork between runs, or start the child with exec");
  }
  count_.fetch_add(1, std::memory_order_acquire);
}

}  // namespace sluice::internal
