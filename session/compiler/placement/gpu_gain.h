// Estimates whether a GPU would do some work sooner than the CPU. It leans towards the CPU: a size that is open counts
// as 1, the CPU is taken to run near its peak, and the GPU is a modest one.
#pragma once

#include "session/compiler/analysis/frames.h"

namespace sluice::internal {

class GpuGain {
 public:
  explicit GpuGain(int threads) : threads_(threads) {}

  // Whether the work that follows from the variables of `graph` calls for keeping them on a GPU.
  bool FavoursVariablesOf(const Graph& graph) const;
  // Whether one run would gain, after paying for its feeds, its fetches and the variables that are on the host.
  bool FavoursRunOf(const PlanGraph& graph) const;
  // For each frame, whether it is a loop whose trips are quicker on the CPU, and which uses no variable.
  std::vector<bool> LoopsForTheHost(const PlanGraph& graph, const Frames& frames) const;

 private:
  // In seconds, and negative for a loss.
  double GainOf(const Node& node) const;

  int threads_;
};

}  // namespace sluice::internal
