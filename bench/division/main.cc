// How a model's work would divide on a larger machine: `sluice_division MODEL INPUT=SOURCE...` runs it with pools of
// several sizes, but does every task on this thread, and times each. From that it works out how long a run would take
// if each task went to the first free thread. That is a bound: it leaves out memory bandwidth and the cost of waking.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "../model_step.h"
#include "core/task_watch.h"

namespace sluice {
namespace {

struct Division {
  int jobs = 0, tasks = 0;
  // In seconds.
  double whole = 0, in_jobs = 0, jobs_when_spread = 0;

  double spread() const { return whole - in_jobs + jobs_when_spread; }
};

double SecondsOf(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Division Divide(const ModelStep& step, int threads) {
  Division division;
  int depth = 0;
  const auto run_job = [&](int tasks, FunctionRef<void(int)> task) {
    std::vector<double> free_at(threads);
    ++depth;
    for (int i = 0; i < tasks; ++i) *std::ranges::min_element(free_at) += SecondsOf([&] { task(i); });
    if (--depth > 0) return;  // A job within a task counts as part of that task.
    ++division.jobs;
    division.tasks += tasks;
    for (const double seconds : free_at) division.in_jobs += seconds;
    division.jobs_when_spread += std::ranges::max(free_at);
  };
  const internal::TaskWatch watch(run_job);
  division.whole = SecondsOf(step);
  return division;
}

void Report(std::span<char* const> model) {
  constexpr int kRuns = 9;
  double alone = 0;
  std::printf("threads   jobs  tasks a job  serial, %%  balance  speed-up\n");
  for (const int threads : {1, 4, 16, 64}) {
    const ModelStep step(model, threads);
    Division best = Divide(step, threads);
    for (int run = 1; run < kRuns; ++run) best = std::ranges::min(best, Divide(step, threads), {}, &Division::spread);
    if (threads == 1) alone = best.whole;
    if (best.jobs == 0) continue;
    std::printf("%7d %6d %12.1f %10.1f %8.2f %9.1f\n", threads, best.jobs, 1.0 * best.tasks / best.jobs,
                100 * (1 - best.in_jobs / best.whole), best.in_jobs / threads / best.jobs_when_spread,
                alone / best.spread());
  }
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) try {
  if (argc < 2) throw sluice::InvalidArgument("usage: sluice_division MODEL INPUT=SOURCE...");
  sluice::Report({argv + 1, argv + argc});
  return 0;
} catch (const sluice::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
