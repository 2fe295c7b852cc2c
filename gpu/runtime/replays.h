#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "gpu/runtime/check.h"

namespace sluice::internal::gpu {

// Gives a stream one piece of work: a launch, a library's call or a copy. Throws if it can't.
using Command = std::function<void(cudaStream_t)>;

// Hold this around a call that waits for the whole card, as freeing memory does. That would spoil any capture.
std::unique_lock<std::recursive_mutex> HoldOffCaptures();

// Turns a run of commands that keeps coming back into a CUDA graph. The stream locks it.
//
// The host goes through every step in full, and a graph stands in only for commands that are the same to the byte,
// addresses included. So a branch, a new shape or another thread's work can cost a replay, but never change a result.
class Replays {
 public:
  Replays();

  // `signature` spells the commands out. Returns how many submissions they took.
  int64_t Issue(cudaStream_t stream, const std::string& signature, std::span<const Command> commands);
  // For when memory that a graph may name has gone back to the driver.
  void Forget();

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct Replay {
    Executable graph;  // Null if the commands couldn't be captured.
    bool used = true;  // Since the last sweep.
  };

  static Executable Capture(cudaStream_t stream, std::span<const Command> commands);
  // Whether there is room for one more, if need be once those that have fallen out of use are gone.
  bool MakeRoom();

  const bool enabled_;
  std::unordered_set<size_t> seen_;  // The hashes of signatures.
  std::unordered_map<std::string, Replay> replays_;
  int issues_since_sweep_ = 0;
};

}  // namespace sluice::internal::gpu
