#pragma once

#include <chrono>
#include <span>

#include "core/arena.h"
#include "session/program.h"
#include "sluice/session.h"

namespace sluice::internal {

// Runs a program, one run at a time, and keeps what makes the next one quick.
class Executor {
 public:
  // What a run is lent.
  struct Setting {
    SessionState& session;
    ThreadPool& pool;
    std::span<const Arena::Pointer> arenas;  // One a device.
    const RunOptions& options;
    std::chrono::milliseconds timeout;
  };

  explicit Executor(const Program& program);

  // The feeds have been checked. However the run ends, nothing that it made stays here.
  void Run(const Setting& setting, std::span<const Tensor* const> feeds, std::span<Tensor> results);

 private:
  using Clock = std::chrono::steady_clock;

  template <bool kWatched>
  bool RunFrame(const std::vector<Instruction>& code);
  template <bool kWatched>
  void RunLoop(int frame);
  bool TryScalars(const Instruction& instruction);
  void Forward(const Operand& from, int to);
  void Read(const Call& call);
  void Switch(const Call& call);
  bool Merge(const Call& call);
  void WatchedCall(const Instruction& instruction);
  void Poll() const;
  void TakeResults(std::span<Tensor> results);
  void ReportTimes(RunMetadata& metadata) const;

  const Program& program_;
  std::vector<Tensor> slots_;
  std::vector<CallState> states_;
  RunContext context_;

  const Setting* setting_ = nullptr;
  const Node* running_ = nullptr;
  Clock::time_point deadline_;
  std::vector<std::pair<int64_t, Clock::duration>> times_;  // Count and total for each call, if profiling.
};

}  // namespace sluice::internal
