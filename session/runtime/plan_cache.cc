#include "session/runtime/plan_cache.h"

#include <algorithm>

namespace sluice::internal {

std::shared_ptr<const Plan> PlanCache::Find(const Request& request) {
  const std::lock_guard guard(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return std::ranges::equal(entry.fetches, request.fetches) && std::ranges::equal(entry.targets, request.targets) &&
           std::ranges::equal(entry.feeds, request.feeds) && entry.any_shapes == request.any_shapes;
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->plan;
}

void PlanCache::Insert(const Request& request, std::shared_ptr<const Plan> plan) {
  const std::lock_guard guard(mutex_);
  entries_.push_front({{request.feeds.begin(), request.feeds.end()},
                       {request.fetches.begin(), request.fetches.end()},
                       {request.targets.begin(), request.targets.end()},
                       request.any_shapes,
                       std::move(plan)});
  if (entries_.size() > kCapacity) entries_.pop_back();
}

}  // namespace sluice::internal
