#pragma once

#include <map>
#include <mutex>

#include "graph/schema/run_context.h"
#include "session/compiler/placement/placer.h"

namespace sluice::internal {

class Plan;

// Stands by a plan that was left to the CPU while its feeds' sizes were open, with another for the runs whose feeds
// make a GPU worth while. The choice depends on the shapes alone, so results repeat. Any thread may use it.
class LargeFeeds {
 public:
  LargeFeeds(const Graph& graph, const Request& request, Placer& placer, SessionState& session, bool optimize);
  ~LargeFeeds();

  // Null if the CPU's plan is the one for these.
  const Plan* PlanFor(std::span<const Tensor* const> feeds);

 private:
  Request request() const { return {feeds_, fetches_, targets_, any_shapes_, /*has_large_feeds=*/true}; }
  bool FavoursGpu(std::span<const Tensor* const> feeds) const;

  const Graph& graph_;
  const std::vector<Output> feeds_, fetches_;
  const std::vector<Operation> targets_;
  const bool any_shapes_, optimize_;
  Placer& placer_;
  SessionState& session_;

  std::mutex mutex_;
  std::map<std::string, bool> verdicts_;  // By the sizes' logarithms.
  std::unique_ptr<const Plan> plan_;
};

}  // namespace sluice::internal
