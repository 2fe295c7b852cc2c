#pragma once

#include <map>
#include <mutex>

#include "session/compiler/placement/devices.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {

// Decides which of a session's devices runs each node. Any thread may use it.
class Placer {
 public:
  Placer(const SessionOptions& options, const Graph& graph);

  Devices& devices() { return devices_; }

  // Sets each node's device to the full name of one. `original` is where colocation names are looked up.
  // Throws kInvalidArgument, if soft placement is off, for a request that can't be met.
  void Place(PlanGraph& graph, const Graph& original);

 private:
  // For each node, the device that it or its colocation group asks for, or nothing.
  std::vector<std::string> Requests(const PlanGraph& graph, const Graph& original);
  std::string Choose(const DeviceSpec& wanted, const Node& node);

  const bool soft_, log_;
  Devices devices_;
  std::mutex mutex_;
  std::map<std::string, std::string> variables_;  // A variable stays where it was first placed.
};

}  // namespace sluice::internal
