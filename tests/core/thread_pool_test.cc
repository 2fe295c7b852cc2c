#include <filesystem>
#include <thread>

#include "core/crew.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

int64_t CountThreads() { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")); }

TEST(ThreadPool, CoversTheRangeOnceEvenWhenNestedAndRethrowsTheFirstError) {
  ThreadPool pool(4);
  std::vector<int> visits(100003);
  pool.ParallelFor(std::ssize(visits), 1000, [&](int64_t begin, int64_t end) {
    pool.ParallelFor(end - begin, 1000, [&](int64_t from, int64_t to) {
      for (int64_t i = from; i < to; ++i) ++visits[begin + i];
    });
  });
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
  const auto failing = [](int task) {
    if (task >= 2) throw NotFound("task ", task);
  };
  EXPECT_THAT([&] { pool.Run(8, failing); }, ThrowsError(Code::kNotFound, "task 2"));
}

// There are more callers than the crew has room for jobs.
TEST(ThreadPool, GivesEachOfManyCallersItsOwnTasksAndErrors) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 40; ++caller) {
    callers.emplace_back([&pool, caller] {
      for (int job = 0; job < 50; ++job) {
        std::vector<int> visits(2 + (caller + job) % 9);
        pool.Run(static_cast<int>(visits.size()), [&](int task) { ++visits[task]; });
        EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
      }
      EXPECT_THAT([&] { pool.Run(4, [&](int) { throw NotFound("caller ", caller); }); },
                  ThrowsError(Code::kNotFound, StrCat("caller ", caller)));
    });
  }
}

TEST(ThreadPool, AWorkerHelpsWhileTheCallerIsBusy) {
  if (internal::AvailableCpus() < 2) GTEST_SKIP() << "there is one CPU";
  ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> was_helped = false;
  // A worker may miss any one job, so this tries until one doesn't.
  while (!was_helped) {
    pool.Run(2, [&](int) {
      if (std::this_thread::get_id() != caller) was_helped = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  EXPECT_TRUE(was_helped);
}

TEST(ThreadPool, AllPoolsTogetherHaveNoMoreThreadsThanThereAreCpus) {
  std::jthread([] {}).join();  // A sanitizer starts a thread of its own with the first.
  const int64_t before = CountThreads();
  std::vector<std::unique_ptr<ThreadPool>> pools;
  for (int i = 0; i < 20; ++i) {
    pools.push_back(std::make_unique<ThreadPool>(8));
    pools.back()->Run(8, [](int) { std::this_thread::yield(); });
  }
  EXPECT_LT(CountThreads() - before, internal::AvailableCpus());
}

}  // namespace
}  // namespace sluice
