#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class Plan;

// A session's most recently used plans. Any thread may use it.
class PlanCache {
 public:
  // Null if there is none. It allocates nothing.
  std::shared_ptr<const Plan> Find(const Request& request);
  void Insert(const Request& request, std::shared_ptr<const Plan> plan);

 private:
  static constexpr size_t kCapacity = 128;

  struct Entry {
    std::vector<Output> feeds, fetches;
    std::vector<Operation> targets;
    bool any_shapes;
    std::shared_ptr<const Plan> plan;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // The latest first, which is nearly always the one wanted.
};

}  // namespace sluice::internal
