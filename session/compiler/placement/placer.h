#pragma once

#include <map>
#include <mutex>

#include "session/compiler/placement/devices.h"
#include "session/compiler/placement/gpu_gain.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Decides which of a session's devices runs each node. Any thread may use it.
class Placer {
 public:
  // The options must have their pool.
  Placer(const SessionOptions& options, const Graph& graph, CardCheck check);

  Devices& devices() { return devices_; }

  // Sets each node's device to the full name of one. `original` is where colocation names are looked up.
  // Throws kInvalidArgument, if soft placement is off, for a request that can't be met.
  // Unless `has_large_feeds`, it leaves a graph to the CPU if that would be quicker, and then returns true.
  bool Place(PlanGraph& graph, const Graph& original, bool has_large_feeds);
  // Whether a GPU would gain on `graph`, whose sizes are those of some feeds.
  bool FavoursGpu(PlanGraph& graph, const Graph& original);

 private:
  // For each node, the device that it or its colocation group asks for, or nothing.
  std::vector<std::string> Requests(const PlanGraph& graph, const Graph& original);
  std::string Choose(const DeviceSpec& wanted, const Node& node);
  // The same as Requests, but into the nodes, and a variable that has been placed keeps its device.
  void ApplyRequests(PlanGraph& graph, const Graph& original);
  bool IsWorthAGpu(const PlanGraph& graph, const Graph& original);
  void PlaceTheRestOnCpus(PlanGraph& graph);

  const bool soft_, log_;
  const GpuGain gain_;
  Devices devices_;
  std::mutex mutex_;
  std::map<std::string, std::string> variables_;  // A variable stays where it was first placed.
  // What `gain_` said of the variables, when the session's graph had so many nodes.
  std::pair<size_t, bool> favours_variables_ = {0, false};
};

}  // namespace sluice::internal
