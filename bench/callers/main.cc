// What sharing a session costs: `sluice_callers CALLERS MODEL INPUT=SOURCE...` compares so many threads that call one
// session of so many threads with as many processes of one thread each. It fails below 0.95 of their throughput.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <thread>

#include "../model_step.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 9, kMostCallers = 256;
constexpr std::chrono::seconds kRoundTime{1};

// In memory that forked children share.
struct Scores {
  std::atomic<int> ready = 0;
  double runs_a_second[kMostCallers] = {};
};

// Starts when all the callers are warm.
void Call(const ModelStep& step, int caller, int callers, Scores& scores) {
  step();
  for (++scores.ready; scores.ready < callers;) step();
  const Clock::time_point start = Clock::now();
  int runs = 0;
  for (; Clock::now() < start + kRoundTime; ++runs) step();
  scores.runs_a_second[caller] = runs / std::chrono::duration<double>(Clock::now() - start).count();
}

// Runs `work` in so many new processes, and returns the callers' runs a second in all.
double Throughput(int processes, FunctionRef<void(int process, Scores&)> work) {
  void* const shared = mmap(nullptr, sizeof(Scores), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw Internal("there is no shared memory to be had");
  Scores& scores = *new (shared) Scores;
  for (int process = 0; process < processes; ++process) {
    const pid_t child = fork();
    if (child < 0) throw Internal("there is no process to be had");
    if (child > 0) continue;
    work(process, scores);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) throw Internal("a measurement failed, with the status ", status);
  }
  return std::accumulate(scores.runs_a_second, scores.runs_a_second + kMostCallers, 0.0);
}

double MedianRatio(int callers, std::span<char* const> model) {
  ModelStep(model, 1)();  // Any error shows here, and not in a child.
  std::vector<double> ratios;
  for (int round = 0; round < kRounds; ++round) {
    const double apart =
        Throughput(callers, [&](int process, Scores& scores) { Call(ModelStep(model, 1), process, callers, scores); });
    const double together = Throughput(1, [&](int, Scores& scores) {
      const ModelStep step(model, callers);
      std::vector<std::jthread> threads;
      for (int i = 0; i < callers; ++i) threads.emplace_back([&, i] { Call(step, i, callers, scores); });
    });
    std::printf("runs a second: %.1f in processes apart, %.1f on one session\n", apart, together);
    ratios.push_back(together / apart);
  }
  std::ranges::sort(ratios);
  return ratios[kRounds / 2];
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) try {
  const int callers = argc > 2 ? std::atoi(argv[1]) : 0;
  if (callers < 1 || callers > sluice::kMostCallers)
    throw sluice::InvalidArgument("usage: sluice_callers CALLERS MODEL INPUT=SOURCE...");
  const double ratio = sluice::MedianRatio(callers, {argv + 2, argv + argc});
  std::printf("median ratio %.3f\n", ratio);
  return ratio >= 0.95 ? 0 : 1;
} catch (const sluice::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
