#include "gpu/runtime/replays.h"

#include <cstdlib>

#include "sluice/error.h"

namespace sluice::internal::gpu {
namespace {

constexpr size_t kMostSeen = 4096, kMostReplays = 128;
constexpr int kIssuesPerSweep = 1024;

bool GraphsAreOn() {
  const char* setting = std::getenv("SLUICE_GPU_GRAPHS");
  return !setting || std::string_view(setting) != "0";
}

}  // namespace

std::unique_lock<std::recursive_mutex> HoldOffCaptures() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

Replays::Replays() : enabled_(GraphsAreOn()) {}

// A capture runs nothing, so after a failure the commands can still be issued one by one.
Replays::Executable Replays::Capture(cudaStream_t stream, std::span<const Command> commands) {
  const auto only_capture = HoldOffCaptures();
  bool is_whole = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess;
  try {
    for (size_t i = 0; is_whole && i < commands.size(); ++i) commands[i](stream);
  } catch (const Error&) {
    is_whole = false;
  }
  cudaGraph_t captured = nullptr;
  is_whole &= cudaStreamEndCapture(stream, &captured) == cudaSuccess;
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  cudaGraphExec_t executable = nullptr;
  if (is_whole && cudaGraphInstantiateWithFlags(&executable, captured, 0) == cudaSuccess) return Executable(executable);
  cudaGetLastError();
  return nullptr;
}

bool Replays::MakeRoom() {
  if (replays_.size() >= kMostReplays && issues_since_sweep_ >= kIssuesPerSweep) {
    std::erase_if(replays_, [](const auto& entry) { return !entry.second.used; });
    for (auto& [signature, replay] : replays_) replay.used = false;
    issues_since_sweep_ = 0;
  }
  return replays_.size() < kMostReplays;
}

int64_t Replays::Issue(cudaStream_t stream, const std::string& signature, std::span<const Command> commands) {
  if (enabled_ && commands.size() > 1) {
    issues_since_sweep_ = std::min(issues_since_sweep_ + 1, kIssuesPerSweep);
    auto found = replays_.find(signature);
    if (found == replays_.end()) {
      if (seen_.size() >= kMostSeen) seen_.clear();
      const bool is_new = seen_.insert(std::hash<std::string>()(signature)).second;
      if (!is_new && MakeRoom()) found = replays_.emplace(signature, Replay{Capture(stream, commands)}).first;
    }
    if (found != replays_.end()) found->second.used = true;
    if (found != replays_.end() && found->second.graph) {
      Check(cudaGraphLaunch(found->second.graph.get(), stream), "replay a graph");
      return 1;
    }
  }
  for (const Command& command : commands) command(stream);
  return std::ssize(commands);
}

void Replays::Forget() { replays_.clear(); }

}  // namespace sluice::internal::gpu
