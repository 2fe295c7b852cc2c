#pragma once

#include <chrono>
#include <span>

#include "core/arena.h"
#include "session/compiler/program.h"
#include "session/runtime/gpu_runs.h"
#include "session/runtime/product_batch.h"
#include "sluice/session.h"

namespace sluice::internal {

// Runs a program, one run at a time, and keeps what makes the next one quick.
class Executor {
 public:
  // What a run is lent.
  struct Setting {
    SessionState& session;
    ThreadPool& pool;
    std::span<const Arena::Pointer> arenas;  // One a CPU device.
    const RunOptions& options;
    std::chrono::milliseconds timeout;
    size_t memory_limit;
    const std::atomic<bool>& closed;  // Unlike a stop token, it costs a run next to nothing to watch.
  };

  explicit Executor(const Program& program);

  // The feeds have been checked. However the run ends, nothing that it made stays here.
  // `gpus` is null if the program uses none.
  void Run(const Setting& setting, GpuRuns* gpus, std::span<const Tensor* const> feeds, std::span<Tensor> results);

 private:
  using Clock = std::chrono::steady_clock;

  // The outputs of a kKeptCall.
  struct Kept {
    std::vector<Tensor> outputs;
    uint64_t stamp = 0;  // Of the inputs that they came from.
    bool lasts = false;
  };

  template <bool kWatched>
  bool RunCode(const std::vector<Instruction>& code);
  template <bool kWatched>
  void RunLoop(const Frame& frame);
  template <bool kWatched>
  bool RunBlock(const Frame& frame);
  bool BlockIsFull(const Stage& first) const;
  void FinishBatch(int index);
  void EndLoop(const Frame& frame);
  bool TryScalars(const Instruction& instruction);
  void Forward(const Operand& from, int to);
  void Read(const Instruction& instruction);
  void Switch(const Call& call);
  bool Merge(const Call& call);
  void Save(const Instruction& instruction);
  void Load(const Instruction& instruction);
  void KeptCall(const Instruction& instruction);
  void WatchedCall(const Instruction& instruction, Tensor* slots);
  void Poll() const;
  void TakeResults(std::span<Tensor> results);
  void ReportTimes(RunMetadata& metadata) const;

  const Program& program_;
  std::vector<Tensor> slots_;
  std::vector<CallState> states_;
  std::vector<Kept> kept_;  // By call.
  std::vector<uint64_t> stamps_;
  std::vector<ProductBatch> batches_;
  std::vector<std::vector<Tensor>> tapes_;
  int iteration_ = 0;  // Within a block.
  RunContext context_;

  const Setting* setting_ = nullptr;
  GpuRuns* gpus_ = nullptr;
  const Node* running_ = nullptr;
  Clock::time_point deadline_;
  // If profiling: the count and total for each call, and the first calls, with a call's index for their node.
  std::vector<std::pair<int64_t, Clock::duration>> times_;
  std::vector<RunMetadata::Span> spans_;
  Clock::time_point started_;
};

}  // namespace sluice::internal
