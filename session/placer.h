#pragma once

#include <map>
#include <mutex>

#include "core/device_spec.h"
#include "session/plan_graph.h"
#include "sluice/session.h"

namespace sluice::internal {

// Decides which of a session's devices runs each node. Any thread may use it.
class Placer {
 public:
  explicit Placer(const SessionOptions& options);

  // Full names. The first is the default.
  const std::vector<std::string>& devices() const { return names_; }
  int IndexOf(const std::string& device) const;

  // Sets each node's device to one of devices(). `original` is where colocation names are looked up.
  // Throws kInvalidArgument, if soft placement is off, for a request that can't be met.
  void Place(PlanGraph& graph, const Graph& original);

 private:
  int Choose(const DeviceSpec& wanted, const Node& node) const;

  const bool soft_, log_;
  std::vector<DeviceSpec> specs_;
  std::vector<std::string> names_;
  std::mutex mutex_;
  std::map<std::string, int> variables_;  // A variable stays where it was first placed.
};

}  // namespace sluice::internal
